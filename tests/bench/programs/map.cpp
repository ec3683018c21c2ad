// Tenon's side of the rows map and map_fused. peers/map.py has the same cases.
#include "../support/map_program.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"
#include "timing.hpp"

namespace tenon::bench {
namespace {

using testing::MapProgram;
using Op = MapProgram::Op;

constexpr std::int64_t rows = 2048, columns = 4096;
constexpr int calls = 20;  // before each wait
constexpr auto in0 = MapProgram::input(0), in1 = MapProgram::input(1), in2 = MapProgram::input(2),
               in3 = MapProgram::input(3);

enum class Case : std::uint8_t { add, row, gelu, cast, transposed, gated, adamw };

Tensor noise(const Stream& stream, const Shape& shape, DType dtype, std::uint32_t seed) {
  Tensor values = empty(stream, shape, dtype);
  ops::fill_uniform(stream, ops::random_state(stream, seed), values, -1, 1);
  return values;
}

auto adamw(const Stream& stream, const Tensor& parameter, const Tensor& grad, const Tensor& mean,
           const Tensor& variance) {
  MapProgram program;
  const auto times = [&](auto value, float factor) {
    return program.add(Op::multiply, value, program.constant(factor));
  };
  const auto m = program.add(Op::add, times(in2, 0.9F), times(in1, 0.1F));
  const auto v =
      program.add(Op::add, times(in3, 0.999F), program.add(Op::multiply, times(in1, 0.001F), in1));
  const auto spread =
      program.add(Op::add, times(program.add(Op::sqrt, v), 1 / 0.3F), program.constant(1e-8F));
  const auto p = program.add(Op::subtract, times(in0, 0.99999F),
                             times(program.add(Op::divide, m, spread), 1e-3F));
  fill(stream, variance, 0.5);
  return program.bind(stream, {parameter, grad, mean, variance}, {m, v, p},
                      {mean, variance, parameter});
}

auto work(const Stream& stream, Case kind, DType dtype) {
  const auto matrix = [&](std::uint32_t seed) {
    return noise(stream, {rows, columns}, dtype, seed);
  };
  const Tensor a = matrix(1), out = matrix(2);
  MapProgram program;
  const auto plus = [&](const Tensor& b) {
    return program.bind(stream, {a, b}, {program.add(Op::add, in0, in1)}, {out});
  };
  switch (kind) {
    case Case::add:
      return plus(matrix(3));
    case Case::row:
      return plus(noise(stream, {1, columns}, dtype, 3).expand({rows, columns}));
    case Case::transposed:
      return plus(noise(stream, {columns, rows}, dtype, 3).transpose(0, 1));
    case Case::gelu:
      return program.bind(stream, {a}, {program.add(Op::gelu, in0)}, {out});
    case Case::cast:
      return program.bind(stream, {a}, {in0},
                          {cast(stream, out, dtype == DType::f32 ? DType::bf16 : DType::f32)});
    case Case::gated: {
      const auto product = program.add(Op::multiply, program.add(Op::silu, in0), in1);
      return program.bind(stream, {a, matrix(3), matrix(4)}, {program.add(Op::add, product, in2)},
                          {out});
    }
    default:
      return adamw(stream, a, out, matrix(3), matrix(4));
  }
}

void map(benchmark::State& state, Case kind, DType dtype) {
  const Stream stream = open_device("cpu:0").create_stream();
  const auto call = work(stream, kind, dtype);
  time_milliseconds(state, stream, [&] {
    for (int i = 0; i < calls; ++i) call();
  });
  state.counters["result"].value /= calls;
}
void map_fused(benchmark::State& state, Case kind) { map(state, kind, DType::f32); }

constexpr auto settings = [](auto* benchmark) { benchmark->Iterations(1)->UseRealTime(); };

BENCHMARK_CAPTURE(map, add_f32, Case::add, DType::f32)->Apply(settings);
BENCHMARK_CAPTURE(map, row_f32, Case::row, DType::f32)->Apply(settings);
BENCHMARK_CAPTURE(map, gelu_f32, Case::gelu, DType::f32)->Apply(settings);
BENCHMARK_CAPTURE(map, cast_f32, Case::cast, DType::f32)->Apply(settings);
BENCHMARK_CAPTURE(map, transposed_f32, Case::transposed, DType::f32)->Apply(settings);
BENCHMARK_CAPTURE(map, add_bf16, Case::add, DType::bf16)->Apply(settings);
BENCHMARK_CAPTURE(map, row_bf16, Case::row, DType::bf16)->Apply(settings);
BENCHMARK_CAPTURE(map, gelu_bf16, Case::gelu, DType::bf16)->Apply(settings);
BENCHMARK_CAPTURE(map, cast_bf16, Case::cast, DType::bf16)->Apply(settings);
BENCHMARK_CAPTURE(map, transposed_bf16, Case::transposed, DType::bf16)->Apply(settings);
BENCHMARK_CAPTURE(map_fused, gated, Case::gated)->Apply(settings);
BENCHMARK_CAPTURE(map_fused, adamw, Case::adamw)->Apply(settings);

}  // namespace
}  // namespace tenon::bench
