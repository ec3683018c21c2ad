#include "finetune.hpp"

#include <algorithm>
#include <cstdio>

#include "common/interruption.hpp"
#include "common/report.hpp"
#include "common/run.hpp"
#include "common/step_loop.hpp"
#include "common/text.hpp"
#include "hub/model_folder.hpp"
#include "identity.hpp"
#include "output_folder.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"
#include "training_set.hpp"
#include "transcribe.hpp"
#include "word_errors.hpp"

namespace tenon::speech {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t label_bucket_step = 16;
constexpr std::int64_t steps_per_line = 10;
constexpr int checkpoints_kept = 2;

class Finetuner {
 public:
  explicit Finetuner(const FinetuneSettings& settings)
      : settings_(settings),
        original_(hub::find_model(settings.model)),
        rows_(read_manifest(settings.data, settings.encoding)),
        run_(fs::path(settings.out) / "checkpoints", "--out", checkpoints_kept),
        device_(open_device(settings.device)),
        stream_(device_.create_stream("compute")),
        parameters_(stream_, DType::f32),
        model_(load_model(stream_, settings, &parameters_)),
        clips_(select_clips(*model_, settings, measure_clips(*model_, rows_))),
        optimizer_(parameters_, {}),
        step_(make_train_step(stream_, settings, *model_, optimizer_)) {}

  void run() {
    const double learning_rate = run_.choose("learning-rate", settings_.learning_rate,
                                             FinetuneSettings::usual_learning_rate);
    settle_language();
    label_clips(*model_, settings_, clips_);
    const OutputFolder output(*model_, clips_, original_, settings_.out, first_step_ > 0);
    prepare_evaluation(output);
    run_.claim();
    run_.resume(
        [this](int version) {
          Metadata identity = identity_of(settings_, original_, stream_, *model_, clips_, version);
          if (keeps_language()) identity["language"] = language_so_far();
          return identity;
        },
        optimizer_);
    if (first_step_ >= settings_.steps) {
      std::fprintf(stderr,
                   "It is at step %ld already; --steps %ld writes that step's model, and more "
                   "trains further\n",
                   first_step_, first_step_);
    }
    optimizer_.set_learning_rate(learning_rate);
    prepare_steps();
    device_.end_warmup();

    evaluate();
    examples::StepsTaken taken = take_steps();
    losses_ = std::move(taken.losses);
    // A later step's weights must not replace the model that this command has made before.
    const bool exports = first_step_ + std::ssize(losses_) == settings_.steps;
    if (exports) output.write(stream_);
    if (taken.signal != 0) {
      if (settings_.json) print_report();
      examples::end_by_signal(taken.signal);
    }
    if (!losses_.empty()) evaluate();
    if (settings_.json) {
      print_report();
    } else if (exports) {
      std::printf("Saved %s\n", examples::printable(settings_.out).c_str());
    }
  }

 private:
  std::string language_so_far() const { return run_.saved("language").value_or(no_language); }

  bool keeps_language() const {
    return is_multilingual(*model_) && settings_.language.empty() &&
           language_so_far() != no_language;
  }

  // For the transcripts that bring no prompt, it is --language, or else the run's so far, or else
  // the model's own, or else detected.
  void settle_language() {
    if (keeps_language() && !all_have_prompts(clips_)) model_->set_language(language_so_far());
    detect_language(device_, *model_, settings_, clips_);
  }

  void prepare_evaluation(const OutputFolder& output) {
    if (settings_.eval.empty()) return;
    std::map<OutputFolder::Prompt, std::vector<Utterance>> groups;
    for (const Clip& clip :
         measure_clips(*model_, read_manifest(settings_.eval, settings_.encoding))) {
      groups[output.prompt_for(clip)].push_back(clip.row);
    }
    for (const auto& [prompt, rows] : groups) {
      std::vector<std::string> paths;
      for (const Utterance& row : rows) {
        paths.push_back(row.audio);
        references_.push_back(row.text);
      }
      evaluators_.try_emplace(prompt, device_, *model_, settings_.batch, paths);
    }
  }

  void evaluate() {
    if (evaluators_.empty()) return;
    const trace::Span span("evaluate");
    std::vector<std::string> texts;
    for (const auto& [prompt, evaluator] : evaluators_) {
      if (is_multilingual(*model_)) model_->set_prompt(prompt.first, prompt.second);
      for (const Transcript& transcript : evaluator.run()) {
        if (!transcript.error.empty()) throw Error(ErrorCode::bad_data, transcript.error);
        texts.push_back(transcript.text);
      }
    }
    error_rates_.push_back(word_error_rate(references_, texts));
    if (settings_.json) return;
    std::printf("step %6ld  word error rate %.1f%%\n", first_step_ + std::ssize(losses_),
                100 * error_rates_.back());
  }

  // Either the inputs have several buckets or the labels do, so that the graphs stay few.
  void prepare_steps() {
    std::vector<std::int64_t> lengths;
    for (const Clip& clip : clips_) lengths.push_back(clip.samples);
    collator_ = model_->collator(lengths);
    std::vector<std::int64_t> widths;
    for (const Clip& clip : clips_) {
      const std::int64_t count =
          std::max<std::int64_t>(1, std::ssize(collator_.stripped(clip.labels)));
      widths.push_back((count + label_bucket_step - 1) / label_bucket_step * label_bucket_step);
    }
    const bool inputs_vary = collator_.input_buckets.sizes().size() > 1;
    collator_.label_buckets = Buckets(inputs_vary ? std::vector{std::ranges::max(widths)} : widths);
    warm_up("training", inputs_vary ? collator_.input_buckets : collator_.label_buckets,
            [&](std::int64_t size) {
              step_.prepare(collator_.blank(device_, settings_.batch, inputs_vary ? size : 1,
                                            inputs_vary ? 1 : size));
            });
  }

  void load_batch(BatchBuilder& batch) const {
    std::vector<Example> examples;
    for (const std::int64_t index : batch.indices()) {
      examples.push_back(example_of(*model_, clips_[static_cast<std::size_t>(index)]));
    }
    collator_.collate(batch, examples);
  }

  examples::StepsTaken take_steps() const {
    const Loader loader(
        device_, std::ssize(clips_), [this](BatchBuilder& batch) { load_batch(batch); },
        LoaderOptions()
            .batch_size(settings_.batch)
            .shuffle(settings_.seed)
            .epochs(0)
            .pad()
            .start_at(run_.bookmark(std::ssize(clips_))));
    examples::StepLoop loop{.label = "fine-tuning",
                            .first_step = first_step_ + 1,
                            .last_step = settings_.steps,
                            .steps_per_line = settings_.json ? 0 : steps_per_line,
                            .checkpoint_every = settings_.checkpoint_every};
    loop.take_step = [&](std::int64_t) {
      return download(stream_, step_(Collator::parts_of(loader.next())).front());
    };
    loop.save = [this](std::int64_t step) { run_.save(step, optimizer_); };
    return run_steps(loop);
  }

  void print_report() const {
    examples::Report report(device_);
    report.set("first_step", first_step_ + 1);
    report.set("loss", losses_);
    report.set("word_error_rates", error_rates_);
    report.print();
  }

  const FinetuneSettings& settings_;
  const fs::path original_;
  const std::vector<Utterance> rows_;
  examples::Run run_;
  const Device device_;
  const Stream stream_;
  examples::Parameters parameters_;
  const std::unique_ptr<Model> model_;
  std::vector<Clip> clips_;
  const examples::AdamW optimizer_;
  const GraphCache step_;
  Collator collator_;
  std::map<OutputFolder::Prompt, Transcriber> evaluators_;
  std::vector<std::string> references_;  // in the order of the evaluators
  const std::int64_t first_step_ = run_.first_step();
  std::vector<double> losses_;
  std::vector<double> error_rates_;
};

}  // namespace

GraphCache make_train_step(const Stream& stream, const examples::CommonFlags& flags,
                           const Model& model, const examples::AdamW& optimizer) {
  return make_graph_cache(stream, flags, [&model, &optimizer](const Tensors& batch) {
    return Tensors{optimizer.minimise([&](Tape& tape) { return model.loss(tape, batch); })};
  });
}

void finetune(const FinetuneSettings& settings) { Finetuner(settings).run(); }

}  // namespace tenon::speech
