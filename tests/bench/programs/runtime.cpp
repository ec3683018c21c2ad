// Tenon's side of the rows on launches, replays, alloc and copy, and the peer of copy.
#include <omp.h>

#include <algorithm>
#include <cstring>

#include "tenon/graph.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

Stream cpu_stream() { return open_device("cpu:0").create_stream(); }

void launch(benchmark::State& state) {
  const Stream stream = cpu_stream();
  const Tensor a = upload(stream, random_floats(16, 1), {16});
  const Tensor b = upload(stream, random_floats(16, 2), {16});
  const Tensor out = empty(stream, {16});
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count; ++i) ops::add(stream, a, b, out);
    stream.synchronize();
  });
}
BENCHMARK(launch)->UseRealTime();

constexpr std::int64_t graph_nodes = 1000;

void time_replays(benchmark::State& state, const Stream& stream, const Graph& graph) {
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count / graph_nodes; ++i) graph.replay();
    stream.synchronize();
  });
}

void replay(benchmark::State& state) {
  const Stream stream = cpu_stream();
  const Tensor a = upload(stream, random_floats(16, 1), {16});
  const Tensor b = upload(stream, random_floats(16, 2), {16});
  const Tensor out = empty(stream, {16});
  const Graph graph = capture(stream, [&] {
    for (std::int64_t i = 0; i < graph_nodes; ++i) ops::add(stream, a, b, out);
  });
  time_replays(state, stream, graph);
}
BENCHMARK(replay)->UseRealTime();

mixed::Inputs<Tensor> mixed_inputs(const Stream& stream) {
  return mixed::Inputs<Tensor>([&](const std::vector<float>& values, const Shape& shape) {
    return upload(stream, values, shape);
  });
}

// peers/runtime.cpp has the same chain.
Tensor mixed_chain(const Stream& stream, const mixed::Inputs<Tensor>& in) {
  Tensor y = ops::layer_norm(stream, in.x, in.scale, in.shift);
  y = ops::linear(stream, y, in.weight, in.bias);
  y = ops::gelu(stream, y);
  y = ops::add(stream, y, in.x);
  y = ops::multiply(stream, y, in.x);
  y = ops::softmax(stream, y);
  y = ops::exp(stream, y);
  return ops::sum(stream, y, 1);
}

void launch_mixed(benchmark::State& state) {
  const Stream stream = cpu_stream();
  const auto inputs = mixed_inputs(stream);
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count; i += mixed::operators) mixed_chain(stream, inputs);
    stream.synchronize();
  });
}
BENCHMARK(launch_mixed)->UseRealTime();

void replay_mixed(benchmark::State& state) {
  const Stream stream = cpu_stream();
  const auto inputs = mixed_inputs(stream);
  // Every chain's result is an output of the graph, so that none of the work is dead.
  std::vector<Tensor> results(graph_nodes / mixed::operators);
  const Graph graph = capture(stream, [&] {
    for (Tensor& result : results) result = mixed_chain(stream, inputs);
  });
  time_replays(state, stream, graph);
}
BENCHMARK(replay_mixed)->UseRealTime();

void alloc(benchmark::State& state) {
  const Stream stream = cpu_stream();
  time_replacements(state, [&](std::int64_t bytes) { return empty(stream, {bytes}, DType::u8); });
}
BENCHMARK(alloc)->Apply(replacement_cases);

constexpr std::int64_t copied_floats = 64 << 20;

void copy(benchmark::State& state) {
  const Stream stream = cpu_stream();
  const Tensor source = empty_pinned(stream.device(), {copied_floats});
  std::ranges::copy(random_floats(copied_floats), source.write<float>().begin());
  const Tensor target = empty(stream, {copied_floats});
  time_rate(state, sizeof(float) * copied_floats, [&] {
    tenon::copy(stream, source, target);
    stream.synchronize();
  });
}
BENCHMARK(copy)->Iterations(20)->UseRealTime();

void memcpy_on_all_cores(benchmark::State& state) {
  const std::vector<float> source = random_floats(copied_floats);
  std::vector<float> target(copied_floats);
  time_rate(state, sizeof(float) * copied_floats, [&] {
#pragma omp parallel
    {
      const std::int64_t begin = copied_floats * omp_get_thread_num() / omp_get_num_threads();
      const std::int64_t end = copied_floats * (omp_get_thread_num() + 1) / omp_get_num_threads();
      std::memcpy(&target[begin], &source[begin], sizeof(float) * (end - begin));
    }
    benchmark::DoNotOptimize(target.data());
  });
}
BENCHMARK(memcpy_on_all_cores)->Iterations(20)->UseRealTime();

}  // namespace
}  // namespace tenon::bench
