// libtorch's side of the rows launch and alloc.
#include <ATen/core/Tensor.h>
#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/rand.h>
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

void alloc(benchmark::State& state) {
  const c10::InferenceMode no_autograd;
  time_replacements(state, [](std::int64_t bytes) { return at::empty({bytes}, at::kByte); });
}
BENCHMARK(alloc)->Apply(replacement_cases);

}  // namespace
}  // namespace tenon::bench
