// The training job. Three streams work at once (the loader's, this one and the checkpoint's), and
// nothing here places a wait between them.
#include "trainer.hpp"

#include <algorithm>
#include <cstdio>
#include <numeric>

#include "common/digest.hpp"
#include "common/interruption.hpp"
#include "common/report.hpp"
#include "common/run.hpp"
#include "common/step_loop.hpp"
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
constexpr std::int64_t steps_per_alignment = 50;
constexpr int checkpoints_kept = 3;
constexpr std::size_t most_text_mib = 16 << 10;
constexpr std::int32_t ignored_label = -100;

std::string read_training_text(const TrainSettings& settings) {
  std::string text = read_text_file(settings.text, settings.encoding, most_text_mib);
  if (text.empty()) throw Error(ErrorCode::bad_data, settings.text + " is empty");
  if (std::ssize(text) <= settings.context) {
    throw Error(ErrorCode::bad_data, settings.text + " has " + std::to_string(text.size()) +
                                         " bytes of text, but training needs more than the " +
                                         std::to_string(settings.context) + " of --context");
  }
  return text;
}

// The flags that a run must keep from its start to its end.
Metadata identity_of(const TrainSettings& settings, std::string_view text, int version) {
  const std::string hash = version == 1 ? digest_of_state_1(text) : digest(text);
  return {{"text", "of " + std::to_string(text.size()) + " bytes with hash " + hash},
          {"seed", std::to_string(settings.seed)},
          {"batch", std::to_string(settings.batch)},
          {"context", std::to_string(settings.context)},
          {"hidden", std::to_string(settings.hidden)}};
}

// The weights are stored as f32 whatever the dtype, but only 16-bit steps move the loss scale and
// its streaks. Those cannot tell bf16 from f16, and the streaks are 0 again after each growth.
bool shows_f32(const Stream& stream, const Checkpoint& checkpoint, std::int64_t step) {
  constexpr std::int64_t steps_per_growth = 1000;
  const auto read = [&](const std::string& name) {
    const Tensor stored = load(stream, checkpoint, LoadOptions().only({name})).at(name);
    return to_vector<float>(stream, cast(stream, stored, DType::f32));
  };
  return step % steps_per_growth != 0 && read("optimizer.streaks") == std::vector{0.F, 0.F} &&
         read("optimizer.updates").at(0) == static_cast<float>(step) &&
         read("optimizer.loss_scale").at(0) == TrainSettings::usual_loss_scale;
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
        text_(read_training_text(settings)),
        run_(settings.checkpoint, "--checkpoint", checkpoints_kept, ranks),
        learning_rate_(run_.choose("learning-rate", settings.learning_rate,
                                   TrainSettings::usual_learning_rate)),
        first_loss_scale_(choose_loss_scale()),
        device_(open_local_device(ranks, settings.device)),
        stream_(device_.create_stream("compute")),
        parameters_(stream_, choose_dtype()),
        model_(parameters_, settings, ranks),
        optimizer_(
            parameters_,
            {.loss_scale = first_loss_scale_, .ranks = ranks, .sum_over_ranks = splits_batch()}) {}

  void run() {
    const bool quiet = ranks_.rank() != 0;
    if (first_step_ < settings_.steps) run_.claim();
    run_.resume([this](int version) { return identity_of(settings_, text_, version); }, optimizer_);
    if (run_.changes("loss-scale")) optimizer_.set_loss_scale(first_loss_scale_);
    if (!quiet && first_step_ >= settings_.steps) {
      std::fprintf(stderr, "The run is at step %ld; raise --steps to train\n", first_step_);
    }
    check_ranks();
    optimizer_.align_replicas();
    if (!quiet && !settings_.json && first_step_ < settings_.steps) {
      std::printf("Training on %s, %d %s: %zu bytes of text, steps %ld to %ld\n",
                  device_.name().c_str(), ranks_.size(), ranks_.size() == 1 ? "rank" : "ranks",
                  text_.size(), first_step_ + 1, settings_.steps);
    }
    // Compiles the sampler's kernels while that still counts as warm-up.
    if (settings_.sample > 0) generate(1);
    StepsTaken taken = take_steps();
    losses_ = std::move(taken.losses);
    print_results(settings_.sample > 0 && taken.signal == 0 ? generate(settings_.sample) : "");
    if (taken.signal == 0) return;
    // Once one rank has ended, mpirun ends the others, whether or not they have printed.
    std::fflush(stdout);
    ranks_.exchange({});
    end_by_signal(taken.signal);
  }

 private:
  bool splits_batch() const { return settings_.parallel == "data"; }

  // Every checkpoint has the scale itself, which goes on unless the flag is known to have changed.
  double choose_loss_scale() {
    const double usual = TrainSettings::usual_loss_scale;
    run_.imply("loss-scale", exact(settings_.loss_scale.value_or(usual)));
    return run_.choose("loss-scale", settings_.loss_scale, usual);
  }

  DType choose_dtype() {
    const std::int64_t step = run_.first_step();
    const bool unrecorded = run_.saved("text") && !run_.saved("dtype");
    if (unrecorded && shows_f32(stream_, Checkpoint(run_.path(step)), step)) {
      run_.imply("dtype", "f32");
    }
    return parse_dtype(run_.choose("dtype", settings_.dtype, TrainSettings::usual_dtype));
  }

  void check_ranks() const {
    require_agreement(ranks_, run_.identity());
    const std::string place = settings_.checkpoint + " at step " + std::to_string(first_step_);
    require_agreement(ranks_, {{"checkpoint", run_.saves() ? place : "unset"},
                               {"checkpoint-every", std::to_string(settings_.checkpoint_every)},
                               {"parallel", settings_.parallel},
                               {"sample", std::to_string(settings_.sample)},
                               {"steps", std::to_string(settings_.steps)}});
    require_agreement(ranks_, run_.choices());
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
    options.batch_size(settings_.batch).shuffle(settings_.seed).epochs(0).pad();
    options.start_at(run_.bookmark(std::ssize(text_) - context));
    if (splits_batch()) options.shard(ranks_.rank(), ranks_.size());
    return {device_, std::ssize(text_) - context, source, options};
  }

  StepsTaken take_steps() {
    const Loader loader = make_loader();
    const GraphCache train_step(stream_, [this](const std::vector<Tensor>& batch) {
      return std::vector{optimizer_.minimise([&](Tape& tape) {
        return model_.loss(tape, batch[0], batch[1], optimizer_.loss_scale());
      })};
    });
    if (settings_.no_graphs) train_step.set_graph_limit(0);

    StepLoop loop{.label = "training",
                  .first_step = first_step_ + 1,
                  .last_step = settings_.steps,
                  .steps_in_flight = 2,
                  .steps_per_line = settings_.json ? 0 : steps_per_line,
                  .checkpoint_every = settings_.checkpoint_every,
                  .ranks = ranks_};
    loop.take_step = [&](std::int64_t step) {
      const Batch batch = loader.next();
      const trace::Span span("train step");
      const std::uint64_t sent_before = ranks_.bytes_sent();
      const double warmth = std::min(1.0, static_cast<double>(step) / warmup_steps);
      optimizer_.set_learning_rate(learning_rate_ * warmth);
      Tensor loss = download(stream_, train_step({batch.at("contexts"), batch.at("next")}).front());
      bytes_sent_per_step_ = static_cast<std::int64_t>(ranks_.bytes_sent() - sent_before);
      if (step % steps_per_alignment == 0) optimizer_.align_replicas();
      if (step == first_step_ + 1) device_.end_warmup();
      return loss;
    };
    if (run_.saves()) loop.save = [this](std::int64_t step) { run_.save(step, optimizer_); };
    return run_steps(loop);
  }

  std::string generate(std::int64_t length) const {
    const trace::Span span("generate");
    const std::string prompt = text_.substr(0, settings_.context);
    return prompt + model_.generate(prompt, length, settings_.seed);
  }

  std::int64_t steps_taken() const { return first_step_ + std::ssize(losses_); }

  std::int64_t skipped_steps() const {
    return steps_taken() - to_vector<std::int32_t>(stream_, optimizer_.updates()).front();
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
    if (run_.saves() && !losses_.empty()) {
      std::printf("Saved %s\n", printable(run_.path(steps_taken())).c_str());
    }
    if (!sample.empty()) std::printf("\nSample:\n%s\n", printable(sample).c_str());
  }

  const TrainSettings& settings_;
  const Communicator ranks_;
  const std::string text_;
  Run run_;
  const double learning_rate_;
  const double first_loss_scale_;
  const Device device_;
  const Stream stream_;
  Parameters parameters_;
  const ByteModel model_;
  const AdamW optimizer_;

  const std::int64_t first_step_ = run_.first_step();
  std::int64_t bytes_sent_per_step_ = 0;
  std::vector<double> losses_;
};

}  // namespace

void train(const TrainSettings& settings, const Communicator& ranks) {
  Trainer(settings, ranks).run();
}

}  // namespace tenon::examples
