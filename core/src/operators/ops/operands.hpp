// What the operators' wrappers share: fitting a caller's tensors to the ranks of a schema.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "operators/ops/dispatch.hpp"
#include "operators/tensor/tensor_state.hpp"
#include "tenon/hal/operators.hpp"

namespace tenon::detail {

namespace schemas = hal::operators;

inline tenon_scalar integer(std::int64_t value) { return {.integer = value}; }
inline tenon_scalar real(double value) { return {.real = value}; }

// Throws "op: problem (a is f32[2, 3], ...)".
[[noreturn]] void refuse_operands(std::string_view op, std::string_view problem,
                                  std::initializer_list<NamedOperand> operands);

// Throws unless every operand is there, with at least `least_rank` dimensions.
void require(std::string_view op, std::initializer_list<NamedOperand> operands, int least_rank = 0);

// Whether it is f16, bf16 or f32.
bool is_float(DType dtype);

// The place of an axis that may count from the end. Throws if the operand lacks it.
std::size_t place_of(std::string_view op, const NamedOperand& operand, std::int64_t axis);

// The extents from axis `begin` up to `end`.
Shape axes(const Shape& shape, std::size_t begin, std::size_t end);
Shape joined(Shape front, const Shape& back);
// [all but the last axis, the last axis]
Shape as_rows(const Shape& shape);

// Widens `shape` so that `other` broadcasts to it. False if they do not fit.
bool broadcast(Shape& shape, const Shape& other);
Tensor expanded(const Tensor& tensor, const Shape& shape);
// Like `reshape`, but a tensor that has the shape already is left as it is.
Tensor shaped(const Stream& stream, const Tensor& tensor, const Shape& shape);

// The caller's `out`, checked against `shape`, or else a new tensor.
Tensor output(std::string_view op, const Stream& stream, const Tensor& out, const Shape& shape,
              DType dtype);

// A written tensor in the shape that a kernel takes. Where its strides allow no such view, the
// kernel works on a stand-in, which `finish` copies back.
class Written {
 public:
  Written(const Stream& stream, Tensor tensor, const Shape& kernel_shape, bool also_read = false);

  const Tensor* operand() const { return &operand_; }
  Tensor finish();

 private:
  const Stream& stream_;
  Tensor tensor_;
  Tensor operand_;
  bool stands_in_ = false;
};

}  // namespace tenon::detail
