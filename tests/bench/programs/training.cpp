// Tenon's side of the rows overlap, head_time and head_memory, and the peer of overlap.
#include <chrono>
#include <fstream>
#include <thread>

#include "tenon/fused_head.hpp"
#include "tenon/loader.hpp"
#include "tenon/transfer.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

template <typename Work>
Milliseconds time_of(const Work& work) {
  const Clock::time_point start = Clock::now();
  work();
  return Clock::now() - start;
}

// An epoch of matrix products, and a source that blocks for as long as one of them takes.
class Epoch {
 public:
  Epoch() {
    compute_alone();
    blocks_for_ = compute_alone() / batches;
  }

  Milliseconds compute_alone() const {
    return time_of([&] {
      for (int batch = 0; batch < batches; ++batch) step(input_);
    });
  }

  Milliseconds source_alone() const {
    std::vector<float> staging(values_.size());
    return time_of([&] {
      for (int batch = 0; batch < batches; ++batch) produce(staging);
      benchmark::DoNotOptimize(staging.data());
    });
  }

  Milliseconds both() const {
    return time_of([&] {
      const Loader loader(stream_.device(), batches, [&](BatchBuilder& batch) {
        produce(batch.add<float>("x", input_.shape()));
      });
      while (const Batch batch = loader.next()) step(batch.at("x"));
    });
  }

 private:
  static constexpr int batches = 100;
  static constexpr std::int64_t rows = 256;
  static constexpr std::int64_t width = 1024;
  static constexpr std::int64_t outputs = 4096;

  void produce(std::span<float> staging) const {
    std::this_thread::sleep_for(blocks_for_);
    std::ranges::copy(values_, staging.begin());
  }

  // It waits, as a step that reads its loss does. Without that, any loader would overlap.
  void step(const Tensor& x) const {
    ops::linear(stream_, x, weight_, {}, out_);
    stream_.synchronize();
  }

  Stream stream_ = open_device("cpu:0").create_stream();
  std::vector<float> values_ = random_floats(rows * width);
  Tensor input_ = upload(stream_, values_, {rows, width});
  Tensor weight_ = upload(stream_, random_floats(outputs* width, 2), {outputs, width});
  Tensor out_ = empty(stream_, {rows, outputs});
  Milliseconds blocks_for_{};
};

// Both sides come from one process, since they must share the source's calibration.
void overlap(benchmark::State& state) {
  const Epoch epoch;
  while (state.KeepRunning()) {
    state.counters["together"] = epoch.both().count();
    state.counters["alone"] = std::max(epoch.compute_alone(), epoch.source_alone()).count();
  }
}
BENCHMARK(overlap)->Iterations(1);

// peers/head.py has the same shapes.
struct Head {
  static constexpr std::int64_t tokens = 4096;
  static constexpr std::int64_t width = 576;
  static constexpr std::int64_t classes = 49152;

  Head() {
    std::minstd_rand generator(3);
    std::vector<std::int32_t> drawn(tokens);
    for (std::int32_t& label : drawn) label = static_cast<std::int32_t>(generator() % classes);
    labels = upload(stream, drawn, {tokens});
    ops::affine(stream, weight, 0.05, 0, weight);
    stream.synchronize();
  }

  HeadResult run() const {
    HeadResult result = fused_head_backward(stream, hidden, weight, labels);
    stream.synchronize();
    return result;
  }

  Stream stream = open_device("cpu:0").create_stream();
  Tensor hidden = upload(stream, random_floats(tokens* width, 1), {tokens, width});
  Tensor weight = upload(stream, random_floats(classes* width, 2), {classes, width});
  Tensor labels;
};

void head_time(benchmark::State& state) {
  const Head head;
  head.run();
  while (state.KeepRunning()) {
    state.counters["result"] = time_of([&] { head.run(); }).count() / 1000;
  }
}
BENCHMARK(head_time)->Iterations(1);

// A line of /proc/self/status, in bytes.
double process_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field + ":";) {
  }
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

// Counts the process's memory, as the peer does, so that kernels' own scratch is included.
void head_memory(benchmark::State& state) {
  const Head head;
  while (state.KeepRunning()) {
    head.stream.device().trim();
    std::ofstream("/proc/self/clear_refs") << 5;  // resets the peak
    const double before = process_bytes("VmRSS");
    const HeadResult result = head.run();
    const auto gradients = result.grad_hidden().byte_count() + result.grad_weight().byte_count();
    state.counters["result"] = (process_bytes("VmHWM") - before - gradients) / (1 << 20);
  }
}
BENCHMARK(head_memory)->Iterations(1);

}  // namespace
}  // namespace tenon::bench
