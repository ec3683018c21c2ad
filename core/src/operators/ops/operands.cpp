#include "operators/ops/operands.hpp"

#include <cmath>

#include "tenon/transfer.hpp"

namespace tenon::detail {

void refuse_operands(std::string_view op, std::string_view problem,
                     std::initializer_list<NamedOperand> operands) {
  std::string shown;
  for (const auto& [name, tensor] : operands) {
    if (tensor)
      shown += concat(shown.empty() ? " (" : ", ", name, " is ", describe(state_of(tensor)));
  }
  refuse(op, ": ", problem, shown, shown.empty() ? "" : ")");
}

void require(std::string_view op, std::initializer_list<NamedOperand> operands, int least_rank) {
  for (const auto& [name, tensor] : operands) {
    if (!tensor) refuse_operands(op, std::string(name) + " is an empty Tensor handle", operands);
    if (tensor.rank() < least_rank) {
      refuse_operands(
          op, std::string(name) + " must have rank " + std::to_string(least_rank) + " or more",
          operands);
    }
  }
}

bool is_float(DType dtype) {
  return hal::contains(hal::dtypes::floats, static_cast<tenon_dtype>(dtype));
}

std::size_t place_of(std::string_view op, const NamedOperand& operand, std::int64_t axis) {
  require(op, {operand});
  const int rank = operand.tensor.rank();
  if (axis < -rank || axis >= rank)
    refuse_operands(op, concat("there is no axis ", axis), {operand});
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

Shape axes(const Shape& shape, std::size_t begin, std::size_t end) {
  return Shape(std::span{shape.begin() + begin, shape.begin() + end});
}

Shape joined(Shape front, const Shape& back) {
  for (const std::int64_t extent : back) front.push_back(extent);
  return front;
}

Shape as_rows(const Shape& shape) {
  const std::size_t last = shape.size() - 1;
  return {product(axes(shape, 0, last)), shape[last]};
}

bool broadcast(Shape& shape, const Shape& other) {
  if (other.size() > shape.size())
    shape = joined(axes(other, 0, other.size() - shape.size()), shape);
  const std::size_t skipped = shape.size() - other.size();
  for (std::size_t axis = 0; axis < other.size(); ++axis) {
    std::int64_t& extent = shape[skipped + axis];
    if (extent == 1) extent = other[axis];
    if (other[axis] != 1 && other[axis] != extent) return false;
  }
  return true;
}

Tensor expanded(const Tensor& tensor, const Shape& shape) {
  return tensor.shape() == shape ? tensor : tensor.expand(shape);
}

Tensor shaped(const Stream& stream, const Tensor& tensor, const Shape& shape) {
  return tensor.shape() == shape ? tensor : reshape(stream, tensor, shape);
}

Tensor output(std::string_view op, const Stream& stream, const Tensor& out, const Shape& shape,
              DType dtype) {
  if (!out) return empty(stream, shape, dtype);
  if (out.shape() != shape)
    refuse_operands(op, "the result has shape " + to_string(shape), {{"out", out}});
  return out;
}

Written::Written(const Stream& stream, Tensor tensor, const Shape& kernel_shape, bool also_read)
    : stream_(stream), tensor_(std::move(tensor)) {
  operand_ = tensor_.shape() == kernel_shape ? tensor_ : try_view(tensor_, kernel_shape);
  if (operand_) return;
  stands_in_ = true;
  operand_ = also_read ? clone(stream, tensor_).view(kernel_shape)
                       : empty(stream, kernel_shape, tensor_.dtype());
}

Tensor Written::finish() {
  if (stands_in_) copy(stream_, operand_.view(tensor_.shape()), tensor_);
  return std::move(tensor_);
}

}  // namespace tenon::detail
