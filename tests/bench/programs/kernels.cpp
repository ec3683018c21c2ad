// Tenon's side of the rows sample and ctc. peers/sample_and_ctc.py has the same sizes and
// distributions.
#include "tenon/ops.hpp"
#include "tenon/training.hpp"
#include "tenon/transfer.hpp"
#include "timing.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

void sample(benchmark::State& state) {
  constexpr std::int64_t rows = 32, tokens = 49152;
  const Stream stream = open_device("cpu:0").create_stream();
  std::vector<float> values = random_floats(rows * tokens);
  for (float& value : values) value *= 5;
  const Tensor logits = upload(stream, values, {rows, tokens});
  const Tensor temperature = full(stream, {rows}, 1), top_p = full(stream, {rows}, 0.9);
  const Tensor top_k = full(stream, {rows}, 0, DType::i32);
  const Tensor seed = full(stream, {rows}, 1, DType::i64);
  const Tensor counter = full(stream, {rows}, 0, DType::i64);
  time_milliseconds(state, stream,
                    [&] { ops::sample(stream, logits, temperature, top_k, top_p, seed, counter); });
}
BENCHMARK(sample)->Iterations(50)->UseRealTime();

void ctc(benchmark::State& state) {
  constexpr std::int64_t frames = 500, batch = 16, classes = 32, length = 120;
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensor log_probs = ops::log_softmax(
      stream, upload(stream, random_floats(batch * frames * classes), {batch, frames, classes}));
  std::minstd_rand generator(1);
  std::vector<std::int32_t> ids(batch * length);
  for (std::int32_t& id : ids) id = static_cast<std::int32_t>(1 + generator() % (classes - 1));
  const Tensor labels = upload(stream, ids, {batch, length});
  const Tensor input_lengths = full(stream, {batch}, frames, DType::i32);
  const Tensor label_lengths = full(stream, {batch}, length, DType::i32);
  time_milliseconds(state, stream, [&] {
    ops::ctc_loss(stream, log_probs, labels, input_lengths, label_lengths,
                  empty(stream, log_probs.shape()));
  });
}
BENCHMARK(ctc)->Iterations(50)->UseRealTime();

}  // namespace
}  // namespace tenon::bench
