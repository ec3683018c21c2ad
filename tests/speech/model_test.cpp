// Logits, losses and gradients against transformers.
#include <cmath>

#include "clips.hpp"
#include "speech/audio.hpp"
#include "speech/finetune.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using namespace speech;

class SpeechModel : public SpeechTest {
 protected:
  Example example(Model& loaded, std::size_t clip) const {
    if (loaded.detects_language()) loaded.set_language("en");
    Example made =
        loaded.listen(AudioReader(clips[clip].audio, 16000).next_window(loaded.window()));
    made.labels = loaded.spell(clips[clip].text);
    return made;
  }

  ModelSettings settings() const { return {.model = model, .language = is_whisper() ? "en" : ""}; }

  std::vector<float> expected(const std::string& name) const {
    return to_vector<float>(stream,
                            load(stream, reference_path(), LoadOptions().only({name})).at(name));
  }

  // Over the elements that the reference keeps, which are evenly spread.
  double largest_error(const Tensor& tensor, std::span<const float> reference) const {
    const std::vector<float> values = to_vector<float>(stream, tensor);
    double largest = 0;
    for (std::size_t i = 0; i < reference.size(); ++i) {
      const double error = std::abs(values[i * values.size() / reference.size()] - reference[i]);
      largest = std::isnan(error) ? INFINITY : std::max(largest, error);
    }
    return largest;
  }

  Stream stream = open_device("cpu:0").create_stream();
};

TEST_P(SpeechModel, LogitsDoNotDependOnTheBucketOrTheNeighbours) {
  const auto loaded = load_model(stream, settings());
  Collator collator = loaded->collator({3 * 16000, 4 * 16000, 6 * 16000, 8 * 16000});
  collator.label_buckets = Buckets::linear(16, 16, 128);
  // The reference is in f64. On wav2vec2's logits, which reach 35, PyTorch's f32 misses it by 3e-3.
  const double tolerance = GetParam().starts_with("facebook/") ? 6e-3 : 2e-3;
  // Each clip alone, then all in one batch that has a padding row.
  for (const std::vector<std::size_t>& group :
       std::vector<std::vector<std::size_t>>{{0}, {1}, {2}, {3}, {4}, {3, 1, 0, 4, 2}}) {
    std::vector<Example> examples;
    for (const std::size_t clip : group) examples.push_back(example(*loaded, clip));
    Tensors batch = collator.collate(stream.device(), examples, group.size() == 1 ? 1 : 6);
    for (Tensor& part : batch) part = clone(stream, part);
    const Tensor logits = loaded->logits(batch);
    for (std::size_t row = 0; row < group.size(); ++row) {
      const std::int64_t length =
          is_whisper() ? std::ssize(collator.stripped(examples[row].labels)) : examples[row].frames;
      EXPECT_LT(largest_error(logits.select(0, static_cast<std::int64_t>(row)).slice(0, 0, length),
                              expected("logits." + std::to_string(group[row]))),
                tolerance)
          << "clip " << group[row] << " among " << group.size();
    }
  }
}

TEST_P(SpeechModel, TheFirstLossAndGradientsMatch) {
  examples::Parameters parameters(stream, DType::f32);
  const auto loaded = load_model(stream, settings(), &parameters);
  Collator collator = loaded->collator({4 * 16000});
  collator.label_buckets = Buckets({64});
  const std::vector<Example> examples{example(*loaded, 1), example(*loaded, 4)};
  Tensors batch = collator.collate(stream.device(), examples, 3);
  for (Tensor& part : batch) part = clone(stream, part);
  Tape tape(stream, true);
  const Tensor loss = loaded->loss(tape, batch);
  tape.backward();

  EXPECT_NEAR(to_vector<float>(stream, loss)[0] / expected("loss")[0], 1, 1e-3);
  EXPECT_GT(parameters.all().size(), 30U);
  for (const auto& [name, parameter] : parameters.all()) {
    if (name.ends_with("k_proj.bias")) continue;  // mathematically zero
    const std::vector<float> reference = expected(name);
    EXPECT_LT(largest_error(parameter.variable.gradient.take(), std::span(reference).first(31)),
              1e-3 * reference.back())
        << name;
  }
}

TEST_P(SpeechModel, TheTrainingStepsArenaIsNearItsLiveBytes) {
  examples::Parameters parameters(stream, DType::f32);
  const auto loaded = load_model(stream, settings(), &parameters);
  const examples::AdamW optimizer(parameters, {});
  const GraphCache step = make_train_step(stream, {}, *loaded, optimizer);
  step.prepare(loaded->collator({8 * 16000}).blank(stream.device(), 4, 1, 32));
  const Graph graph = step.graphs().at(0);
  EXPECT_LE(graph.scratch_bytes(), graph.live_scratch_bytes() / 10 * 11);
}

INSTANTIATE_TEST_SUITE_P(Tiny, SpeechModel, ::testing::Values("tiny-wav2vec2", "tiny-whisper"));
INSTANTIATE_TEST_SUITE_P(LongReal, SpeechModel,
                         ::testing::Values("facebook/wav2vec2-base-960h", "openai/whisper-tiny"));

}  // namespace
}  // namespace tenon::testing
