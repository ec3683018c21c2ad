// Work that Tenon's benchmarks and the C++ peers share, so that both do exactly the same.
#pragma once

#include <benchmark/benchmark.h>

#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

namespace tenon::bench {

// Uniform in [-1, 1).
inline std::vector<float> random_floats(std::size_t count, std::uint32_t seed = 1) {
  std::minstd_rand generator(seed);
  std::uniform_real_distribution<float> distribution(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(generator);
  return values;
}

// Times `batch`, which does `count` calls and waits for them, as nanoseconds per call. A first
// batch warms up.
template <typename Batch>
void time_calls(benchmark::State& state, std::int64_t count, const Batch& batch) {
  batch();
  while (state.KeepRunningBatch(count)) batch();
}

// Times `work`, which is `amount` bytes or operations, as billions of them a second. Needs
// UseRealTime. A first run warms up.
template <typename Work>
void time_rate(benchmark::State& state, double amount, const Work& work) {
  work();
  while (state.KeepRunning()) work();
  state.counters["result"] = {amount / 1e9, benchmark::Counter::kIsIterationInvariantRate};
}

inline constexpr std::int64_t launch_count = 100'000;

// The mixed rows repeat a chain of eight operators on a small matrix: layer norm, linear, GELU,
// add, multiply, softmax, exp and sum. Each makes a new tensor, and the time is for one operator.
namespace mixed {
inline constexpr std::int64_t rows = 4;
inline constexpr std::int64_t width = 32;
inline constexpr std::int64_t operators = 8;

template <typename Tensor>
struct Inputs {
  // `make` takes the values and the shape.
  template <typename Make>
  explicit Inputs(const Make& make)
      : x(make(random_floats(rows * width, 1), {rows, width})),
        scale(make(random_floats(width, 2), {width})),
        shift(make(random_floats(width, 3), {width})),
        weight(make(random_floats(width * width, 4), {width, width})),
        bias(make(random_floats(width, 5), {width})) {}

  Tensor x, scale, shift, weight, bias;
};
}  // namespace mixed

// Keeps state.range(0) tensors, of log-uniform sizes from 256 bytes to state.range(1), and times
// replacing a random one. `allocate` takes a number of bytes.
template <typename Allocate>
void time_replacements(benchmark::State& state, const Allocate& allocate) {
  struct Replacement {
    std::uint32_t slot;
    std::uint32_t bytes;
  };
  std::mt19937 generator(1);
  std::uniform_real_distribution<double> exponent(8, std::log2(state.range(1)));
  const auto draw_bytes = [&] {
    return static_cast<std::uint32_t>(std::exp2(exponent(generator)));
  };
  std::vector<decltype(allocate(0))> live(state.range(0));
  for (auto& tensor : live) tensor = allocate(draw_bytes());
  std::vector<Replacement> replacements(state.max_iterations);
  for (Replacement& replacement : replacements) {
    replacement = {static_cast<std::uint32_t>(generator() % live.size()), draw_bytes()};
  }
  time_calls(state, std::ssize(replacements), [&] {
    for (const auto [slot, bytes] : replacements) live[slot] = allocate(bytes);
  });
}

// Generic, since versions of Google Benchmark name the type differently.
template <int Count>
inline constexpr auto replacements_of = [](auto* benchmark) {
  benchmark->ArgNames({"live", "max"})->Args({1024, 4 << 20})->Args({100'000, 4 << 10});
  benchmark->Iterations(Count)->UseRealTime();
};
inline constexpr auto replacement_cases = replacements_of<1'000'000>;

}  // namespace tenon::bench
