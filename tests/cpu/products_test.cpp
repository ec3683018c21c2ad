// Products and convolutions at the sizes where the cpu plugin cuts them into pieces, and with the
// geometry and layouts for which it leaves oneDNN. Small whole numbers make every result exact.
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "support/support.hpp"
#include "tenon/call.hpp"
#include "tenon/rounding.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace {

using Index = std::int64_t;
using Values = std::vector<float>;

class CpuProducts : public ::testing::Test {
 protected:
  Index pick(Index least, Index most) { return least + generator() % (most - least + 1); }

  Values draw(const std::vector<Index>& shape) {
    Values values(std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies()));
    for (float& value : values) value = static_cast<float>(pick(-2, 2));
    return values;
  }

  enum Layout : std::uint8_t { channels_first, channels_last, with_gaps };
  Tensor place(const Values& values, std::vector<Index> shape, Layout layout, DType dtype) {
    const Tensor source = upload(stream, values, Shape(shape));
    const int last = static_cast<int>(shape.size()) - 1;
    if (layout == channels_last) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    if (layout == with_gaps) shape[last] += 3;
    Tensor target = empty(stream, Shape(shape), dtype);
    if (layout == with_gaps) target = target.slice(last, 1, shape[last] - 2);
    for (int axis = last; layout == channels_last && axis > 1; --axis) {
      target = target.transpose(axis - 1, axis);
    }
    copy(stream, source, target);
    return target;
  }

  Values values_of(const Tensor& tensor) {
    return to_vector<float>(stream, cast(stream, tensor, DType::f32));
  }

  struct Axis {
    Index extent, taps, stride = 1, padding = 0, dilation = 1;
    Index windows() const {
      return (extent + 2 * padding - dilation * (taps - 1) - 1) / stride + 1;
    }
  };
  struct Layer {
    Index batch, groups, inputs, outputs;  // the channels are a group's
    std::vector<Axis> axes;
  };
  void check(const Layer& layer, std::array<Layout, 3> layouts, DType dtype = DType::f32);

  const Stream stream = open_device("cpu:0").create_stream();
  std::mt19937 generator{1};
};

void CpuProducts::check(const Layer& layer, std::array<Layout, 3> layouts, DType dtype) {
  const auto& [batch, groups, inputs, outputs, axes] = layer;
  std::vector<Index> x_shape{batch, groups * inputs}, weight_shape{groups * outputs, inputs},
      out_shape{batch, groups * outputs};
  Attributes attributes{{"groups", groups}};
  // Each meeting of a window and a tap inside `x`, as their three places.
  std::vector<std::array<Index, 3>> meetings{{}};
  Index x_size = 1, weight_size = 1, out_size = 1;
  for (int number = 0; const Axis& axis : axes) {
    const std::string name = std::to_string(number++);
    attributes.insert(attributes.end(), {{"stride" + name, axis.stride},
                                         {"padding" + name, axis.padding},
                                         {"dilation" + name, axis.dilation}});
    x_size *= x_shape.emplace_back(axis.extent);
    weight_size *= weight_shape.emplace_back(axis.taps);
    out_size *= out_shape.emplace_back(axis.windows());
    for (const auto [p, k, u] : std::exchange(meetings, {})) {
      for (Index i = 0; i < axis.windows() * axis.taps; ++i) {
        const Index window = i / axis.taps, tap = i % axis.taps;
        const Index at = window * axis.stride + tap * axis.dilation - axis.padding;
        if (at < 0 || at >= axis.extent) continue;
        meetings.push_back(
            {p * axis.extent + at, k * axis.taps + tap, u * axis.windows() + window});
      }
    }
  }
  SCOPED_TRACE(::testing::PrintToString(std::tuple(x_shape, weight_shape, attributes, layouts)));

  const Values x = draw(x_shape), weight = draw(weight_shape), grad = draw(out_shape);
  const Values bias = pick(0, 1) == 0 ? Values() : draw({groups * outputs});
  Values out(grad.size()), grad_x(x.size()), grad_weight(weight.size());
  for (Index plane = 0; plane < batch * groups * outputs; ++plane) {
    const Index filter = plane % (groups * outputs), o = plane * out_size;
    if (!bias.empty()) std::fill_n(out.begin() + o, out_size, bias[filter]);
    for (Index input = 0; input < inputs; ++input) {
      const Index i = (plane / outputs * inputs + input) * x_size;
      const Index w = (filter * inputs + input) * weight_size;
      for (const auto [p, k, u] : meetings) {
        out[o + u] += x[i + p] * weight[w + k];
        grad_x[i + p] += grad[o + u] * weight[w + k];
        grad_weight[w + k] += grad[o + u] * x[i + p];
      }
    }
  }

  const Tensor given[]{place(x, x_shape, layouts[0], dtype),
                       place(weight, weight_shape, layouts[1], dtype),
                       place(grad, out_shape, layouts[2], dtype)};
  const Tensor results[]{place(x, x_shape, layouts[0], DType::f32),
                         place(weight, weight_shape, layouts[1], DType::f32),
                         place(grad, out_shape, layouts[2], DType::f32)};
  const Tensor biases = bias.empty() ? Tensor() : upload(stream, bias, {groups * outputs});
  call(stream, "convolution", {given[0], given[1], biases, results[2]}, attributes);
  call(stream, "convolution_backward_input", {given[2], given[1], results[0]}, attributes);
  call(stream, "convolution_backward_weight", {given[0], given[2], results[1]}, attributes);
  EXPECT_TRUE(values_of(results[2]) == out);
  EXPECT_TRUE(values_of(results[0]) == grad_x);
  EXPECT_TRUE(values_of(results[1]) == grad_weight);
}

TEST_F(CpuProducts, ConvolutionsOfRandomGeometryAreExact) {
  for (int round = 0; round < 150 && !HasFailure(); ++round) {
    const auto channels = [&] { return std::array<Index, 7>{0, 1, 1, 3, 8, 16, 35}[pick(0, 6)]; };
    Layer layer{pick(0, 3), std::array<Index, 4>{1, 1, 3, 16}[pick(0, 3)], channels(), channels()};
    if (layer.groups == 16) layer.inputs = 1, layer.outputs = pick(1, 4) / 4 + 1;
    layer.axes.resize(pick(1, 3));
    const Index longest = std::array{60, 14, 5}[layer.axes.size() - 1];
    for (Axis& axis : layer.axes) {
      do {
        axis = {pick(0, longest), pick(1, 4), pick(0, 1) * pick(0, 3) + 1,
                pick(0, 1) * pick(0, longest / 2), pick(0, 1) * pick(0, 2) + 1};
      } while (axis.extent + 2 * axis.padding <= axis.dilation * (axis.taps - 1));
    }
    const auto layout = [&] { return static_cast<Layout>(pick(0, 2)); };
    check(layer, {layout(), layout(), layout()},
          std::array{DType::f32, DType::f32, DType::f16, DType::bf16}[pick(0, 3)]);
  }
}

TEST_F(CpuProducts, MoreShapesThanTheCacheHoldsAreExact) {
  for (int round = 0; round < 2; ++round) {
    for (Index length = 2; length < 180 && !HasFailure(); ++length) {
      check({1, 1, 1, 2, {{length, 2}}}, {channels_first, channels_first, channels_first});
    }
  }
}

TEST_F(CpuProducts, ConvolutionsInPiecesAreExact) {
  const Layer layers[]{
      {1, 1, 1, 2, {{700, 3, 1, 1}, {500, 2, 2}}},      // bands of rows
      {1, 1, 2, 1, {{900'001, 2, 5, 7}}},               // positions that no window meets
      {1, 1, 1, 1, {{600'000, 3, 2, 900, 700}}},        // windows that reach into other pieces
      {5, 1, 2, 2, {{12, 2}, {70, 1}, {60, 1, 1, 1}}},  // an uneven number of images
      {2, 1, 530, 290, {{3, 3, 1, 1}, {2, 2}}},         // weights in sets of channels
      {1, 3, 200, 210, {{6, 6}}},                       // and in sets of groups
      {3, 40, 1, 1, {{45, 3, 2, 1}, {47, 3, 1, 1}}},    // depthwise
      {3, 1, 33, 40, {{9, 1}, {11, 1}}},                // a matrix product
      {2, 2, 32, 33, {{90, 3, 2, 1}}},                  // a product for each tap
      {1, 1, 2, 2, {{5, 3, 1, 1'000'000'000, 1'000'000'000}}},  // padding too wide to store
      {2, 1, 128, 130, {{5, 3, 2, 1}, {4, 2, 1, 2}}},  // and for each tap's gathered positions
      {2, 24, 1, 1, {{9, 3, 1, 2}, {8, 4, 1, 1, 2}}},  // a gradient that is a convolution
      {1, 1, 8, 8, {{5, 2, 2'000'000'000}}}};
  for (const Layer& layer : layers) {
    check(layer, {channels_first, channels_first, channels_first});
    check(layer, {channels_last, channels_last, channels_last});
  }
}

// Some processors multiply bf16 themselves, two steps of the depth at a time.
TEST_F(CpuProducts, Bf16ProductsInAnyLayoutAreExact) {
  const auto extent = [&] { return std::array<Index, 8>{1, 2, 8, 9, 16, 33, 64, 67}[pick(0, 7)]; };
  const auto matrix = [&](const Values& values, Index rows, Index columns, DType dtype) {
    const bool turned = pick(0, 1) == 1;
    const Index outer = turned ? columns : rows, inner = turned ? rows : columns;
    const Index stride = inner + pick(0, 2) / 2 * 3, size = outer * stride + 2;
    const Tensor target =
        full(stream, {size}, std::nan(""), dtype)
            .as_strided({1, rows, columns}, {0, turned ? 1 : stride, turned ? stride : 1}, 1);
    copy(stream, upload(stream, values, {1, rows, columns}), target);
    return target;
  };
  for (int round = 0; round < 300 && !HasFailure(); ++round) {
    Index sizes[]{extent(), extent(), extent()};
    if (round % 20 == 0) sizes[round % 3] = pick(1025, 1100);
    const auto [rows, depth, columns] = sizes;
    const Values a = draw({rows, depth}), b = draw({depth, columns}), old = draw({rows, columns});
    const Index accumulate = pick(0, 1);
    Values exact = accumulate == 1 ? old : Values(old.size());
    for (Index i = 0; i < rows * depth; ++i) {
      for (Index c = 0; c < columns; ++c) {
        exact[i / depth * columns + c] += a[i] * b[i % depth * columns + c];
      }
    }
    const Tensor left = matrix(a, rows, depth, pick(0, 2) == 0 ? DType::f32 : DType::bf16);
    const Tensor right = matrix(b, depth, columns, DType::bf16);
    const Tensor out = matrix(old, rows, columns, DType::f32);
    call(stream, "matmul", {left, right, Tensor(), out},
         {{"accumulate", accumulate}, {"rounding", static_cast<Index>(ops::Rounding::to_weights)}});
    EXPECT_TRUE(values_of(out) == exact)
        << rows << " x " << depth << " x " << columns << ", accumulate " << accumulate
        << ", strides " << to_string(left.strides()) << to_string(right.strides())
        << to_string(out.strides());
  }
}

TEST_F(CpuProducts, WideProductsOfSeveralBlocksAreExactOrWrap) {
  constexpr Index rows = 131, depth = 133, columns = 259;
  const Values a = draw({rows, depth}), b = draw({depth, columns}), bias = draw({columns});
  const Values old = draw({rows, columns});
  Values exact = old;
  for (Index i = 0; i < rows * columns; ++i) {
    exact[i] += bias[i % columns];
    for (Index k = 0; k < depth; ++k) {
      exact[i] += 7 * a[i / columns * depth + k] * b[k * columns + i % columns];
    }
  }
  Values sevenfold = a;
  for (float& value : sevenfold) value *= 7;
  for (const DType dtype : {DType::f64, DType::i64, DType::i32, DType::i8}) {
    const auto wrapped = [&](const Values& values, const Shape& shape) {
      return cast(stream, cast(stream, upload(stream, values, shape), DType::i32), dtype);
    };
    const Tensor out = wrapped(old, {1, rows, columns});
    call(stream, "matmul",
         {wrapped(sevenfold, {1, rows, depth}), wrapped(b, {1, depth, columns}),
          wrapped(bias, {columns}), out},
         {{"accumulate", 1}});
    EXPECT_TRUE(values_of(out) == values_of(wrapped(exact, {1, rows, columns})));
  }
}

}  // namespace
}  // namespace tenon
