// The wrappers of the operators that a forward pass is made of.
#include "operators/ops/ids.hpp"
#include "operators/ops/operands.hpp"
#include "tenon/rounding.hpp"

namespace tenon::ops {
namespace {

using namespace detail;

// A matmul operand as the kernel takes it: [batch, rows, columns], stored that way or transposed.
struct Factor {
  Tensor matrices;
  bool transposed;
};

Factor factor(const Stream& stream, const Tensor& tensor, const Shape& batch) {
  const std::size_t rank = tensor.shape().size();
  const Shape& strides = tensor.strides();
  const bool transposed = strides[rank - 1] != 1 && tensor.extent(-1) > 1 &&
                          (strides[rank - 2] == 1 || tensor.extent(-2) == 1);
  const Tensor stored = transposed ? tensor.transpose(-2, -1) : tensor;
  const Shape matrix = axes(stored.shape(), rank - 2, rank);
  const Tensor all = expanded(stored, joined(batch, matrix));
  return {shaped(stream, all, joined({product(batch)}, matrix)), transposed};
}

// `b` is the second of `wording`'s operands as [..., K, N].
Tensor multiply_matrices(const Stream& stream, const Wording& wording, const Tensor& b,
                         bool accumulate, Rounding rounding) {
  const std::string_view op = wording.call;
  const Tensor& a = wording.operands.begin()[0].tensor;
  const Tensor& bias = wording.operands.begin()[2].tensor;
  const Tensor& out = wording.operands.begin()[3].tensor;
  require(op, {{"a", a}}, 1);
  require(op, {{"b", b}}, 2);
  if (a.extent(-1) != b.extent(-2)) {
    refuse_operands(op, "the last extent of a must equal the last but one of b",
                    {{"a", a}, {"b", b}});
  }
  const std::size_t a_rank = a.shape().size();
  Shape batch = axes(b.shape(), 0, b.shape().size() - 2);
  Shape shape = axes(a.shape(), 0, a_rank - 1);
  Tensor left = a;
  if (batch.empty() || a_rank == 1) {
    // One matrix serves all of a's rows, so they make one product.
    left = shaped(stream, a, as_rows(a.shape()));
    shape = joined(batch, shape);
  } else if (broadcast(batch, axes(a.shape(), 0, a_rank - 2))) {
    shape = joined(batch, {a.extent(-2)});
  } else {
    refuse_operands(op, "the leading dimensions do not broadcast", {{"a", a}, {"b", b}});
  }
  shape.push_back(b.extent(-1));
  Written result(stream, output(op, stream, out, shape, a.dtype()),
                 {product(batch), left.extent(-2), b.extent(-1)}, accumulate);
  const Factor first = factor(stream, left, batch);
  const Factor second = factor(stream, b, batch);
  const bool is_plain = rounding == Rounding::exact && is_float(a.dtype()) && is_float(b.dtype());
  const hal::Schema& schema = is_plain ? schemas::matmul::schema : schemas::matmul::v2::schema;
  const Tensor* const operands[]{&first.matrices, &second.matrices, &bias, result.operand()};
  const std::int64_t attributes[]{first.transposed, second.transposed, accumulate,
                                  static_cast<std::int64_t>(rounding)};
  dispatch(stream, &wording, schema, operands, {attributes, schema.attributes.size()}, {});
  return result.finish();
}

// The input and the result of an operator that works on each row of the last axis.
struct RowWise {
  RowWise(std::string_view op, const Stream& stream, const Tensor& x, const Tensor& out)
      : rows(shaped(stream, x, row_shape(op, x))),
        result(stream, output(op, stream, out, x.shape(), x.dtype()), rows.shape()) {}

  static Shape row_shape(std::string_view op, const Tensor& x) {
    require(op, {{"x", x}}, 1);
    return as_rows(x.shape());
  }

  Tensor rows;
  Written result;
};

Tensor softmax_rows(std::string_view op, const Stream& stream, const Tensor& x, const Tensor& out,
                    bool logarithm) {
  RowWise call(op, stream, x, out);
  dispatch(stream, {op, "x and out [..., N]", {{"x", x}, {"out", out}}}, schemas::softmax::schema,
           {&call.rows, call.result.operand()}, {logarithm});
  return call.result.finish();
}

}  // namespace

Tensor matmul(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& bias,
              const Tensor& out) {
  return matmul(stream, a, b, bias, out, Rounding::exact);
}

Tensor matmul(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& bias,
              const Tensor& out, Rounding rounding) {
  return multiply_matrices(stream,
                           {"matmul",
                            "a [..., M, K], b [..., K, N], bias [N] and out [..., M, N]",
                            {{"a", a}, {"b", b}, {"bias", bias}, {"out", out}}},
                           b, false, rounding);
}

void matmul_add(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out) {
  matmul_add(stream, a, b, out, Rounding::exact);
}

void matmul_add(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out,
                Rounding rounding) {
  require("matmul_add", {{"out", out}});
  multiply_matrices(stream,
                    {"matmul_add",
                     "a [..., M, K], b [..., K, N] and out [..., M, N]",
                     {{"a", a}, {"b", b}, {"bias", {}}, {"out", out}}},
                    b, true, rounding);
}

Tensor linear(const Stream& stream, const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Tensor& out) {
  return linear(stream, x, weight, bias, out, Rounding::exact);
}

Tensor linear(const Stream& stream, const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Tensor& out, Rounding rounding) {
  require("linear", {{"x", x}, {"weight", weight}}, 1);
  if (weight.rank() != 2 || weight.extent(1) != x.extent(-1)) {
    refuse_operands("linear", "weight must be [N, K] for an x of [..., K]",
                    {{"x", x}, {"weight", weight}});
  }
  return multiply_matrices(stream,
                           {"linear",
                            "x [..., K], weight [N, K], bias [N] and out [..., N]",
                            {{"x", x}, {"weight", weight}, {"bias", bias}, {"out", out}}},
                           weight.transpose(0, 1), false, rounding);
}

Tensor conv1d(const Stream& stream, const Tensor& x, const Tensor& weight, const Tensor& bias,
              std::int64_t stride, std::int64_t padding, std::int64_t groups, const Tensor& out) {
  const std::initializer_list<NamedOperand> operands{{"x", x}, {"weight", weight}};
  require("conv1d", operands, 3);
  if (stride < 1 || padding < 0 || padding > schemas::largest_attribute) {
    refuse_operands("conv1d", "stride must be 1 or more, and padding from 0 to 2^31 - 1", operands);
  }
  const std::int64_t room = x.extent(1) + 2 * padding - weight.extent(1);
  if (room < 0)
    refuse_operands("conv1d", "the padded input has fewer frames than weight has taps", operands);
  Tensor result =
      output("conv1d", stream, out, {x.extent(0), room / stride + 1, weight.extent(0)}, x.dtype());
  dispatch(stream, schemas::conv1d::schema, {&x, &weight, &bias, &result},
           {stride, padding, groups});
  return result;
}

Tensor layer_norm(const Stream& stream, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  double epsilon, const Tensor& out) {
  RowWise call("layer_norm", stream, x, out);
  dispatch(stream,
           {"layer_norm",
            "x and out [..., N], and weight and bias [N]",
            {{"x", x}, {"weight", weight}, {"bias", bias}, {"out", out}}},
           schemas::layer_norm::schema, {&call.rows, &weight, &bias, call.result.operand()}, {},
           {real(epsilon)});
  return call.result.finish();
}

Tensor rms_norm(const Stream& stream, const Tensor& x, const Tensor& weight, double epsilon,
                const Tensor& out) {
  RowWise call("rms_norm", stream, x, out);
  dispatch(stream,
           {"rms_norm",
            "x and out [..., N], and weight [N]",
            {{"x", x}, {"weight", weight}, {"out", out}}},
           schemas::rms_norm::schema, {&call.rows, &weight, call.result.operand()}, {},
           {real(epsilon)});
  return call.result.finish();
}

Tensor softmax(const Stream& stream, const Tensor& x, const Tensor& out) {
  return softmax_rows("softmax", stream, x, out, false);
}

Tensor log_softmax(const Stream& stream, const Tensor& x, const Tensor& out) {
  return softmax_rows("log_softmax", stream, x, out, true);
}

Tensor group_norm(const Stream& stream, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  std::int64_t groups, const Tensor& lengths, double epsilon, const Tensor& out) {
  require("group_norm", {{"x", x}});
  Tensor result = output("group_norm", stream, out, x.shape(), x.dtype());
  const Tensor frames = narrowed("group_norm", stream, {"lengths", lengths});
  dispatch(stream, schemas::group_norm::schema, {&x, &weight, &bias, &frames, &result}, {groups},
           {real(epsilon)});
  return result;
}

Tensor rope(const Stream& stream, const Tensor& x, const Tensor& positions,
            const Tensor& frequencies, const Tensor& out) {
  require("rope", {{"x", x}}, 2);
  require("rope", {{"positions", positions}});
  const Shape tokens = axes(x.shape(), 0, x.shape().size() - 2);
  Shape common = tokens;
  if (!broadcast(common, positions.shape()) || common != tokens) {
    refuse_operands("rope", "positions must broadcast to all but the last two axes of x",
                    {{"x", x}, {"positions", positions}});
  }
  const Shape folded{product(tokens), x.extent(-2), x.extent(-1)};
  Written result(stream, output("rope", stream, out, x.shape(), x.dtype()), folded);
  const Tensor heads = shaped(stream, x, folded);
  const Tensor places = narrowed_positions("rope", stream, {"positions", positions});
  const Tensor flat_positions = shaped(stream, expanded(places, tokens), {product(tokens)});
  dispatch(stream,
           {"rope",
            "x and out [..., H, D], positions [...] and frequencies [D / 2]",
            {{"x", x}, {"positions", positions}, {"frequencies", frequencies}, {"out", out}}},
           schemas::rope::schema, {&heads, &flat_positions, &frequencies, result.operand()});
  return result.finish();
}

}  // namespace tenon::ops
