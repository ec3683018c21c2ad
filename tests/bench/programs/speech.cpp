// Tenon's side of the rows wav2vec2 and whisper_step. peers/speech.py does the same work.
#include "speech/audio.hpp"
#include "speech/finetune.hpp"
#include "speech/transcribe.hpp"
#include "tenon/transfer.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

using namespace speech;

const std::string clip =
    "/usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb-0870.wav";

// From the file to its text.
void wav2vec2(benchmark::State& state) {
  const Device device = open_device("cpu:0");
  ModelSettings settings;
  settings.model = "facebook/wav2vec2-base-960h";
  const auto model = load_model(device.create_stream(), settings);
  const Transcriber transcriber(device, *model, 1, {clip});
  time_calls(state, 1, [&] { benchmark::DoNotOptimize(transcriber.run()); });
}
BENCHMARK(wav2vec2)->Iterations(4)->UseRealTime();

// From a collated batch of four, with 32 labels each, to the updated weights.
void whisper_step(benchmark::State& state) {
  const Stream stream = open_device("cpu:0").create_stream();
  ModelSettings settings;
  settings.model = "openai/whisper-tiny";
  settings.freeze_encoder = true;
  examples::Parameters parameters(stream, DType::f32);
  const auto model = load_model(stream, settings, &parameters);
  const examples::AdamW optimizer(parameters, {});
  optimizer.set_learning_rate(1e-5);
  const GraphCache step = make_train_step(stream, settings, *model, optimizer);

  std::vector examples(4, model->listen(AudioReader(clip, 16000).next_window(model->window())));
  for (std::int32_t i = 0; i < 4 * 32; ++i) examples[i / 32].labels.push_back(1000 + 37 * i);
  const Tensors batch = model->collator({1}).collate(stream.device(), examples, 4);
  time_calls(state, 1, [&] { benchmark::DoNotOptimize(to_vector<float>(stream, step(batch)[0])); });
}
BENCHMARK(whisper_step)->Iterations(3)->UseRealTime();

}  // namespace
}  // namespace tenon::bench
