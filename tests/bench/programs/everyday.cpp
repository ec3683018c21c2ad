// Tenon's side of the row everyday. peers/everyday.py has the same cases.
#include <functional>

#include "tenon/call.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

struct Work {
  std::string name;
  std::vector<Tensor> operands;
  Attributes attributes;
  std::vector<Scalar> scalars;
};
using Case = std::function<Work(const Stream&)>;

constexpr std::int64_t sum = 0, add = 1, maximum = 3, mean = 4;

Tensor noise(const Stream& stream, const Shape& shape, DType dtype = DType::f32) {
  Tensor values = empty(stream, shape, dtype);
  ops::fill_uniform(stream, ops::random_state(stream, 1), values, -1, 1);
  return values;
}

// A sum, or a mean with its variance.
Case fold(std::int64_t kind, const Shape& shape, const std::vector<int>& axes,
          DType dtype = DType::f32) {
  return [=](const Stream& stream) {
    Shape kept = shape;
    std::int64_t mask = 0;
    for (const int axis : axes) {
      kept[axis] = 1;
      mask |= 1 << axis;
    }
    return Work{"fold",
                {noise(stream, shape, dtype), empty(stream, kept, dtype), Tensor(),
                 kind == mean ? empty(stream, kept) : Tensor()},
                {{"kind", kind}, {"axes", mask}},
                {1.0}};
  };
}

Case sort(std::int64_t rows, std::int64_t length, std::int64_t kept) {
  return [=](const Stream& stream) {
    return Work{"sort",
                {noise(stream, {rows, length}), empty(stream, {rows, kept}),
                 empty(stream, {rows, kept}, DType::i64)},
                {{"axis", 1}, {"descending", kept < length}}};
  };
}

Case cumulative_sum(std::int64_t axis) {
  return [=](const Stream& stream) {
    const Tensor x = noise(stream, {1024, 1024});
    return Work{"scan", {x, empty(stream, x.shape()), Tensor()}, {{"axis", axis}, {"kind", sum}}};
  };
}

Case embedding(bool gradient) {
  return [=](const Stream& stream) {
    constexpr std::int64_t tokens = 4096, vocabulary = 30522, width = 768;
    std::minstd_rand generator(1);
    std::vector<std::int64_t> drawn(tokens);
    for (std::int64_t& id : drawn) id = static_cast<std::int64_t>(generator() % vocabulary);
    const Tensor table = noise(stream, {vocabulary, width}), rows = noise(stream, {tokens, width});
    const Tensor ids = upload(stream, drawn, {tokens, 1}).expand(rows.shape());
    return gradient ? Work{"put", {rows, ids, table}, {{"kind", add}}, {std::int64_t{-1}}}
                    : Work{"take", {table, ids, rows}};
  };
}

// Windows of 3 x 3, two apart, with the place of each maximum.
Case max_pool(bool channels_last) {
  return [=](const Stream& stream) {
    const auto images = [&](std::int64_t side, const auto& make) {
      if (!channels_last) return make(Shape{8, 64, side, side, 1, 1});
      return make(Shape{8, side, side, 64, 1, 1}).transpose(2, 3).transpose(1, 2);
    };
    const Tensor x = images(113, [&](const Shape& shape) { return noise(stream, shape); });
    const Shape& s = x.strides();
    return Work{
        "fold",
        {x.as_strided({8, 64, 56, 56, 3, 3}, {s[0], s[1], 2 * s[2], 2 * s[3], s[2], s[3]}, 0),
         images(56, [&](const Shape& shape) { return empty(stream, shape); }),
         images(56, [&](const Shape& shape) { return empty(stream, shape, DType::i64); }),
         Tensor()},
        {{"kind", maximum}, {"axes", 0b110000}},
        {0.0}};
  };
}

void everyday(benchmark::State& state, const Case& make) {
  constexpr std::int64_t calls = 16;
  const Stream stream = open_device("cpu:0").create_stream();
  const Work work = make(stream);
  time_calls(state, calls, [&] {
    for (std::int64_t i = 0; i < calls; ++i) {
      call(stream, work.name, work.operands, work.attributes, work.scalars);
    }
    stream.synchronize();
  });
}

#define EVERYDAY(name, make) BENCHMARK_CAPTURE(everyday, name, make)->UseRealTime()->MinTime(0.1)

EVERYDAY(sum_rows, fold(sum, {2048, 1024}, {1}));
EVERYDAY(sum_rows_large, fold(sum, {4096, 4096}, {1}));
EVERYDAY(sum_rows_short, fold(sum, {32768, 64}, {1}));
EVERYDAY(sum_rows_bf16, fold(sum, {2048, 1024}, {1}, DType::bf16));
EVERYDAY(sum_columns, fold(sum, {2048, 1024}, {0}));
EVERYDAY(sum_columns_large, fold(sum, {4096, 4096}, {0}));
EVERYDAY(sum_columns_bf16, fold(sum, {2048, 1024}, {0}, DType::bf16));
EVERYDAY(sum_middle, fold(sum, {32, 128, 512}, {1}));
EVERYDAY(sum_channels, fold(sum, {16, 64, 56, 56}, {0, 2, 3}));
EVERYDAY(sum_all, fold(sum, {2048, 1024}, {0, 1}));
EVERYDAY(moments_rows, fold(mean, {2048, 1024}, {1}));
EVERYDAY(moments_columns, fold(mean, {2048, 1024}, {0}));
EVERYDAY(top_k, sort(32, 49152, 50));
EVERYDAY(sort, sort(64, 4096, 4096));
EVERYDAY(cumsum_rows, cumulative_sum(1));
EVERYDAY(cumsum_columns, cumulative_sum(0));
EVERYDAY(embedding, embedding(false));
EVERYDAY(embedding_gradient, embedding(true));
EVERYDAY(max_pool, max_pool(false));
EVERYDAY(max_pool_channels_last, max_pool(true));

}  // namespace
}  // namespace tenon::bench
