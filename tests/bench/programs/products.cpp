// Tenon's side of the rows matmul and convolution, in GFLOP/s. peers/products.py has the same
// cases.
#include <chrono>

#include "tenon/call.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

Tensor noise(const Stream& stream, const Shape& shape, DType dtype = DType::f32) {
  Tensor values = empty(stream, shape, dtype);
  ops::fill_uniform(stream, ops::random_state(stream, 1), values, -1, 1);
  return values;
}

// The median rate of calls, each with its wait, over a tenth of a second. A first call warms up.
template <typename Call>
double rate(const Stream& stream, double operations, const Call& call) {
  using Clock = std::chrono::steady_clock;
  const auto calls = static_cast<int>(std::ceil(1e9 / operations));
  std::vector<double> seconds;
  for (double total = 0; seconds.size() < 4 || total < 0.1;) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < calls; ++i) call();
    stream.synchronize();
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    total += seconds.size() > 1 ? seconds.back() : 0;
  }
  std::sort(seconds.begin() + 1, seconds.end());
  return operations * calls / seconds[(seconds.size() + 1) / 2] / 1e9;
}

void matmul(benchmark::State& state, DType dtype) {
  const std::int64_t m = state.range(0), k = state.range(1), n = state.range(2);
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensor x = noise(stream, {m, k}, dtype), weight = noise(stream, {n, k}, dtype);
  const Tensor out = empty(stream, {m, n}, dtype);
  while (state.KeepRunning()) {
    state.counters["result"] = rate(stream, 2.0 * static_cast<double>(m * k * n),
                                    [&] { ops::linear(stream, x, weight, {}, out); });
  }
}
BENCHMARK_CAPTURE(matmul, f32, DType::f32)
    ->Args({1024, 1024, 1024})
    ->Args({249, 768, 3072})
    ->Args({8, 576, 1536})
    ->Args({1, 576, 49152})
    ->Iterations(1);
BENCHMARK_CAPTURE(matmul, bf16, DType::bf16)
    ->Args({2048, 2048, 2048})
    ->Args({32, 4096, 28672})
    ->Iterations(1);

struct Layer {
  const char* name;
  std::int64_t inputs, side, outputs, taps, stride, groups;
};
constexpr Layer layers[]{{"stem", 3, 224, 64, 7, 2, 1},
                         {"3x3_56", 64, 56, 64, 3, 1, 1},
                         {"1x1_14", 1024, 14, 256, 1, 1, 1},
                         {"3x3_s2", 512, 14, 512, 3, 2, 1},
                         {"depthwise", 144, 56, 144, 3, 1, 144}};

// Like the peer, it gives the rate of its faster layout.
void convolution(benchmark::State& state, const Layer& layer, const std::string& pass) {
  constexpr std::int64_t batch = 8;
  const Stream stream = open_device("cpu:0").create_stream();
  const std::int64_t padding = layer.taps / 2, side = (layer.side - 1) / layer.stride + 1;
  const Attributes attributes{{"stride0", layer.stride},
                              {"stride1", layer.stride},
                              {"padding0", padding},
                              {"padding1", padding},
                              {"groups", layer.groups}};
  double& best = state.counters["result"].value;
  while (state.KeepRunning()) {
    for (const bool channels_last : {false, true}) {
      const auto images = [&](std::int64_t count, std::int64_t channels, std::int64_t extent) {
        if (!channels_last) return noise(stream, {count, channels, extent, extent});
        return noise(stream, {count, extent, extent, channels}).transpose(1, 3).transpose(2, 3);
      };
      const Tensor x = images(batch, layer.inputs, layer.side);
      const Tensor weight = images(layer.outputs, layer.inputs / layer.groups, layer.taps);
      const Tensor out = images(batch, layer.outputs, side);
      const double operations =
          2.0 * static_cast<double>(batch * side * side * weight.element_count());
      const double now = rate(stream, operations, [&] {
        if (pass == "forward") call(stream, "convolution", {x, weight, {}, out}, attributes);
        if (pass == "input")
          call(stream, "convolution_backward_input", {out, weight, x}, attributes);
        if (pass == "weight")
          call(stream, "convolution_backward_weight", {x, out, weight}, attributes);
      });
      state.counters[channels_last ? "last" : "first"] = now;
      best = std::max(best, now);
    }
  }
}

[[maybe_unused]] const bool registered = [] {
  for (const Layer& layer : layers) {
    for (const std::string pass : {"forward", "input", "weight"}) {
      const std::string name = std::string("convolution/") + layer.name + "/" + pass;
      benchmark::RegisterBenchmark(name.c_str(), convolution, layer, pass)->Iterations(1);
    }
  }
  return true;
}();

}  // namespace
}  // namespace tenon::bench
