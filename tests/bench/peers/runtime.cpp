// libtorch's side of the rows on launches, replays and alloc.
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/exp.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/softmax.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>

#include "workloads.hpp"

namespace tenon::bench {
namespace {

void launch(benchmark::State& state) {
  const c10::InferenceMode no_autograd;
  const at::Tensor a = at::rand({16}), b = at::rand({16});
  at::Tensor out = at::empty({16});
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count; ++i) at::add_out(out, a, b);
  });
}
BENCHMARK(launch)->UseRealTime();

// programs/runtime.cpp has the same chain.
at::Tensor mixed_chain(const mixed::Inputs<at::Tensor>& in) {
  at::Tensor y = at::layer_norm(in.x, {mixed::width}, in.scale, in.shift);
  y = at::linear(y, in.weight, in.bias);
  y = at::gelu(y);
  y = at::add(y, in.x);
  y = at::mul(y, in.x);
  y = at::softmax(y, -1);
  y = at::exp(y);
  return at::sum(y, 1);
}

void launch_mixed(benchmark::State& state) {
  const c10::InferenceMode no_autograd;
  at::set_num_threads(1);  // more only slow such small operators down
  const mixed::Inputs<at::Tensor> inputs(
      [](const std::vector<float>& values, at::IntArrayRef shape) {
        return at::tensor(values).reshape(shape).clone();
      });
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count; i += mixed::operators) mixed_chain(inputs);
  });
}
BENCHMARK(launch_mixed)->UseRealTime();

void alloc(benchmark::State& state) {
  const c10::InferenceMode no_autograd;
  time_replacements(state, [](std::int64_t bytes) { return at::empty({bytes}, at::kByte); });
}
BENCHMARK(alloc)->Apply(replacement_cases);

}  // namespace
}  // namespace tenon::bench
