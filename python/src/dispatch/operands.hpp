// PyTorch's tensors and numbers as Tenon's, for kernels. Everything is on the current device.
#pragma once

#include <ATen/core/Tensor.h>

#include <tenon/math.hpp>
#include <tenon/transfer.hpp>

#include "runtime/devices.hpp"

namespace torch_tenon {

using at::IntArrayRef;
using at::Scalar;
using at::ScalarType;
using at::Tensor;
using std::int64_t;
using tenon::DType;
using tenon::Expr;
using View = tenon::Tensor;
using Ints = c10::DimVector;
namespace ops = tenon::ops;
namespace expr = tenon::expr;

// A kernel throws this, before it has written to an argument, to send its call to the CPU.
struct NotNative {
  std::string reason;
};

// Whether Tenon's operators compute with it.
bool is_real(ScalarType type);
// For a real type.
DType dtype_of(ScalarType type);
// For any type that Tenon can name.
DType stored_dtype(ScalarType type);
ScalarType scalar_type_of(DType dtype);
bool is_floating(const Expr& value);
// The float type in which a tensor's arithmetic is done.
DType wide_dtype(const Tensor& tensor);

tenon::Shape shape_of(IntArrayRef extents);

// Throws PyTorch's error for a tensor that is on another device.
void require_here(const Tensor& tensor);
void require_floats(const Tensor& tensor);

// An undefined tensor gives an empty handle.
View view(const Tensor& tensor);
// The same for a kernel that only moves elements, whatever they mean.
View bits(const Tensor& tensor);
// Any view of a tensor's storage, with `offset` counted from the tensor's first element.
View strided(const Tensor& tensor, DType dtype, IntArrayRef sizes, IntArrayRef strides,
             int64_t offset = 0);
// A scalar as one element on one axis, as PyTorch's operators that take an axis see it.
View with_axis(const View& tensor);

// A CPU tensor with no axes is a number.
Expr value(const Tensor& tensor);
Expr value(const Scalar& number);
// The number as that type holds it. Throws if it does not fit.
Expr value(const Scalar& number, ScalarType type);
// Adds no cast if none is needed.
Expr as(const Expr& value, DType dtype);
// f16 and bf16 as f32.
Expr wide(const Expr& value);
Expr is_nan(const Expr& value);
Expr is_finite(const Expr& value);
Expr clamped(const Expr& value, const Expr& low, const Expr& high);

Tensor new_tensor(IntArrayRef sizes, ScalarType type,
                  at::MemoryFormat format = at::MemoryFormat::Contiguous);
Tensor new_strided(IntArrayRef sizes, IntArrayRef strides, ScalarType type);
// With the axes in the same order in memory, and no gaps.
Tensor new_like(const Tensor& model, ScalarType type);
// A tensor over the memory of a contiguous one of Tenon's.
Tensor wrap(const View& contiguous);

// Computes `result` into `out`, casting it, and gives `out`.
const Tensor& assign(const Tensor& out, const Expr& result);
// Into a new contiguous tensor, of the expression's dtype.
View computed(const Expr& result);
View computed(const Expr& result, const tenon::Shape& shape);

}  // namespace torch_tenon
