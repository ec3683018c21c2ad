// The training loop. Three streams work at once (the loader's, this one and the checkpoint's), and
// nothing here places a wait between them.
#include "trainer.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <deque>
#include <numeric>

#include "common/progress.hpp"
#include "common/report.hpp"
#include "common/resume.hpp"
#include "common/text.hpp"
#include "model.hpp"
#include "tenon/graph.hpp"
#include "tenon/loader.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace tenon::examples {
namespace {

constexpr double warmup_steps = 20;
constexpr std::int64_t steps_per_line = 50;
constexpr std::int32_t ignored_label = -100;
// The host reads a loss this many steps late, so that the device always has work queued.
constexpr std::size_t steps_in_flight = 2;

std::string read_training_text(const TrainSettings& settings) {
  std::string text = read_text_file(settings.text);
  if (text.empty()) throw Error(ErrorCode::bad_data, settings.text + " is empty");
  if (std::ssize(text) <= settings.context) {
    throw Error(ErrorCode::bad_data, settings.text + " has " + std::to_string(text.size()) +
                                         " bytes of text, but training needs more than the " +
                                         std::to_string(settings.context) + " of --context");
  }
  return text;
}

// The flags that a run must keep from its start to its end.
Metadata identity_of(const TrainSettings& settings, std::string_view text) {
  return {{"text", "of " + std::to_string(text.size()) + " bytes " + fingerprint(text)},
          {"seed", std::to_string(settings.seed)},
          {"batch", std::to_string(settings.batch)},
          {"context", std::to_string(settings.context)},
          {"hidden", std::to_string(settings.hidden)}};
}

std::string exact(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

// Ranks that differ would wait for each other in different collectives.
void require_agreement(const Communicator& ranks, const Metadata& values) {
  for (const auto& [name, value] : values) {
    const std::string first = ranks.exchange(value).front();
    if (first == value) continue;
    throw Error(ErrorCode::invalid_argument,
                "--" + name + " is " + value + " on this rank, but " + first + " on rank 0");
  }
}

class Trainer {
 public:
  Trainer(const TrainSettings& settings, const Communicator& ranks)
      : settings_(settings),
        ranks_(ranks),
        prints_(ranks.rank() == 0 && !settings.json),
        text_(read_training_text(settings)),
        identity_(identity_of(settings, text_)),
        device_(open_local_device(ranks, settings.device)),
        stream_(device_.create_stream("compute")),
        parameters_(stream_, parse_dtype(settings.dtype)),
        model_(parameters_, settings, ranks),
        optimizer_(
            parameters_,
            {.loss_scale = settings.loss_scale, .ranks = ranks, .sum_over_ranks = splits_batch()}),
        progress_("training", ranks.rank() == 0) {
    if (!settings.checkpoint.empty()) folder_.emplace(settings.checkpoint);
  }

  void run() {
    const bool quiet = ranks_.rank() != 0;
    if (folder_) first_step_ = resume(*folder_, identity_, "--checkpoint", optimizer_, quiet);
    if (!quiet && first_step_ >= settings_.steps) {
      std::fprintf(stderr, "The run is at step %ld; raise --steps to train\n", first_step_);
    }
    check_ranks();
    if (prints_ && first_step_ < settings_.steps) {
      std::printf("Training on %s, %d %s: %zu bytes of text, steps %ld to %ld\n",
                  device_.name().c_str(), ranks_.size(), ranks_.size() == 1 ? "rank" : "ranks",
                  text_.size(), first_step_ + 1, settings_.steps);
    }
    // Compiles the sampler's kernels while that still counts as warm-up.
    if (settings_.sample > 0) generate(1);
    take_steps();
    wait_for_saves();
    progress_.erase();
    print_results(settings_.sample > 0 ? generate(settings_.sample) : "");
  }

 private:
  bool splits_batch() const { return settings_.parallel == "data"; }

  void check_ranks() const {
    require_agreement(ranks_, identity_);
    require_agreement(ranks_, {{"checkpoint", folder_ ? settings_.checkpoint + " at step " +
                                                            std::to_string(first_step_)
                                                      : "unset"},
                               {"checkpoint-every", std::to_string(settings_.checkpoint_every)},
                               {"dtype", settings_.dtype},
                               {"learning-rate", exact(settings_.learning_rate)},
                               {"loss-scale", exact(settings_.loss_scale)},
                               {"parallel", settings_.parallel},
                               {"sample", std::to_string(settings_.sample)},
                               {"steps", std::to_string(settings_.steps)}});
  }

  // Example i is the context that starts at byte i, and the byte after it.
  Loader make_loader() const {
    const std::int64_t context = settings_.context;
    const auto source = [this, context](BatchBuilder& batch) {
      const auto contexts = batch.add<std::int32_t>("contexts", {batch.rows(), context});
      const auto next = batch.add<std::int32_t>("next", {batch.rows()});
      std::ranges::fill(next, ignored_label);
      for (std::size_t row = 0; row < batch.indices().size(); ++row) {
        const auto* bytes = reinterpret_cast<const unsigned char*>(&text_[batch.indices()[row]]);
        std::copy_n(bytes, context, &contexts[row * context]);
        next[row] = bytes[context];
      }
    };
    LoaderOptions options;
    options.batch_size(settings_.batch).shuffle(settings_.seed).epochs(0).start_at(first_step_);
    if (splits_batch()) options.shard(ranks_.rank(), ranks_.size());
    return {device_, std::ssize(text_) - context, source, options};
  }

  void take_steps() {
    const Loader loader = make_loader();
    const GraphCache train_step(stream_, [this](const std::vector<Tensor>& batch) {
      Tape tape(stream_, true);
      const Tensor loss = model_.loss(tape, batch[0], batch[1], optimizer_.loss_scale());
      tape.backward();
      optimizer_.step();
      return std::vector{loss};
    });
    if (settings_.no_graphs) train_step.set_graph_limit(0);

    for (std::int64_t step = first_step_ + 1; step <= settings_.steps; ++step) {
      trace::mark_step();
      const Batch batch = loader.next();
      const std::uint64_t sent_before = ranks_.bytes_sent();
      {
        const trace::Span span("train step");
        const double warmth = std::min(1.0, static_cast<double>(step) / warmup_steps);
        optimizer_.set_learning_rate(settings_.learning_rate * warmth);
        const Tensor loss = train_step({batch.at("contexts"), batch.at("next")}).front();
        unread_losses_.push_back(download(stream_, loss));
      }
      bytes_sent_per_step_ = static_cast<std::int64_t>(ranks_.bytes_sent() - sent_before);
      if (step == first_step_ + 1) device_.end_warmup();

      const bool last = step == settings_.steps;
      const bool saves = folder_ && (last || step % settings_.checkpoint_every == 0);
      // Reading all before a save keeps a run that has diverged from replacing good checkpoints.
      read_losses(last || saves ? 0 : steps_in_flight);
      if (saves) {
        const trace::Span span("checkpoint");
        folder_->save_in_background(stream_, step, optimizer_.state(),
                                    optimizer_.save_options(SaveOptions().metadata(identity_)));
      }
    }
  }

  void read_losses(std::size_t leave) {
    const trace::Span span("read loss");
    for (; unread_losses_.size() > leave; unread_losses_.pop_front()) {
      const double loss = unread_losses_.front().read<float>()[0];
      losses_.push_back(loss);
      trace::counter("loss", loss);
      const std::int64_t step = first_step_ + std::ssize(losses_);
      if (!std::isfinite(loss)) {
        wait_for_saves();
        throw Error(ErrorCode::bad_data, "the loss is not finite at step " + std::to_string(step) +
                                             ". Try a lower --learning-rate");
      }
      if (prints_ &&
          (losses_.size() == 1 || step % steps_per_line == 0 || step == settings_.steps)) {
        progress_.erase();
        std::printf("step %6ld  loss %.4f\n", step, loss);
        std::fflush(stdout);
      }
      progress_.update(step, settings_.steps, "step " + std::to_string(step));
    }
  }

  std::string generate(std::int64_t length) const {
    const trace::Span span("generate");
    const std::string prompt = text_.substr(0, settings_.context);
    return prompt + model_.generate(prompt, length, settings_.seed);
  }

  std::int64_t skipped_steps() const {
    return first_step_ + std::ssize(losses_) -
           to_vector<std::int32_t>(stream_, optimizer_.updates()).front();
  }

  void print_results(const std::string& sample) const {
    const Tensor scale = optimizer_.loss_scale();
    const double loss_scale = scale ? to_vector<float>(stream_, scale).front() : 1;
    if (ranks_.rank() != 0) return;
    if (settings_.json) {
      Report report(device_);
      report.set("first_step", first_step_ + 1);
      report.set("loss", losses_);
      report.set("loss_scale", loss_scale);
      report.set("skipped_steps", skipped_steps());
      report.set("ranks", std::int64_t{ranks_.size()});
      report.set("bytes_sent_per_step", bytes_sent_per_step_);
      report.set("sample", sample);
      report.print();
      return;
    }
    if (const std::int64_t count = std::min<std::int64_t>(20, std::ssize(losses_)); count > 1) {
      std::printf("Mean of the last %ld steps: %.4f nats a byte\n", count,
                  std::accumulate(losses_.end() - count, losses_.end(), 0.0) / count);
    }
    if (scale) std::printf("Loss scale %g; steps skipped: %ld\n", loss_scale, skipped_steps());
    if (folder_ && !losses_.empty()) {
      std::printf("Saved %s\n", folder_->path(settings_.steps).c_str());
    }
    if (!sample.empty()) std::printf("\nSample:\n%s\n", printable(sample).c_str());
  }

  const TrainSettings& settings_;
  const Communicator ranks_;
  const bool prints_;
  const std::string text_;
  const Metadata identity_;
  const Device device_;
  const Stream stream_;
  Parameters parameters_;
  const ByteModel model_;
  const AdamW optimizer_;
  std::optional<CheckpointFolder> folder_;
  ProgressBar progress_;

  std::int64_t first_step_ = 0;  // the steps taken before this run
  std::int64_t bytes_sent_per_step_ = 0;
  std::deque<Tensor> unread_losses_;
  std::vector<double> losses_;
};

}  // namespace

void train(const TrainSettings& settings, const Communicator& ranks) {
  Trainer(settings, ranks).run();
}

}  // namespace tenon::examples
