#include "dispatch/operands.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <c10/util/strides.h>

#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace torch_tenon {
namespace {

constexpr c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);

// The real ones come first.
constexpr std::pair<ScalarType, DType> dtypes[]{{at::kFloat, DType::f32},
                                                {at::kLong, DType::i64},
                                                {at::kBFloat16, DType::bf16},
                                                {at::kBool, DType::boolean},
                                                {at::kHalf, DType::f16},
                                                {at::kInt, DType::i32},
                                                {at::kDouble, DType::f64},
                                                {at::kByte, DType::u8},
                                                {at::kChar, DType::i8},
                                                {at::kShort, DType::i16},
                                                {at::kUInt16, DType::u16},
                                                {at::kUInt32, DType::u32},
                                                {at::kUInt64, DType::u64},
                                                {at::kComplexFloat, DType::c64},
                                                {at::kFloat8_e5m2, DType::f8_e5m2},
                                                {at::kFloat8_e4m3fn, DType::f8_e4m3},
                                                {at::kFloat8_e8m0fnu, DType::f8_e8m0},
                                                {at::kFloat8_e4m3fnuz, DType::f8_e4m3fnuz},
                                                {at::kFloat8_e5m2fnuz, DType::f8_e5m2fnuz}};
constexpr std::span real_dtypes = std::span(dtypes).first(12);

DType find(std::span<const std::pair<ScalarType, DType>> among, ScalarType type) {
  for (const auto& [theirs, ours] : among) {
    if (theirs == type) return ours;
  }
  throw NotNative{c10::str("it is given ", type)};
}

// Whether Tenon can make it as it is, rather than as bytes.
bool is_plain(IntArrayRef sizes, ScalarType type) {
  std::int64_t count = 1;
  for (const int64_t extent : sizes) {
    if (extent <= 0 || __builtin_mul_overflow(count, extent, &count)) return false;
  }
  return count < int64_t{1} << 32 && sizes.size() <= tenon::Shape::max_rank && is_real(type);
}

View whole(const Tensor& tensor, DType dtype) {
  if (tensor.is_conj() || tensor.is_neg()) throw NotNative{"it is given a conjugated view"};
  return strided(tensor, dtype, tensor.sizes(), tensor.strides());
}

}  // namespace

bool is_real(ScalarType type) {
  return std::ranges::any_of(real_dtypes, [&](const auto& each) { return each.first == type; });
}
DType dtype_of(ScalarType type) { return find(real_dtypes, type); }
DType stored_dtype(ScalarType type) { return find(dtypes, type); }

ScalarType scalar_type_of(DType dtype) {
  const auto* const found = std::ranges::find(dtypes, dtype, &std::pair<ScalarType, DType>::second);
  TORCH_CHECK(found != std::end(dtypes), "PyTorch has no dtype for ", tenon::dtype_name(dtype));
  return found->first;
}

bool is_floating(const Expr& value) { return value.dtype() >= DType::f16; }

DType wide_dtype(const Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? DType::f64 : DType::f32;
}

tenon::Shape shape_of(IntArrayRef extents) {
  if (extents.size() > tenon::Shape::max_rank) throw NotNative{"it needs more than 8 axes"};
  return tenon::Shape(std::span(extents.data(), extents.size()));
}

void require_here(const Tensor& tensor) {
  const c10::Device here(device_type, current_device());
  TORCH_CHECK(tensor.device() == here,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              here, " and ", tensor.device(), "!");
}

void require_floats(const Tensor& tensor) {
  dtype_of(tensor.scalar_type());
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.is_floating_point(), "this operator is not implemented for '",
                              tensor.scalar_type(), "'");
}

View strided(const Tensor& tensor, DType dtype, IntArrayRef sizes, IntArrayRef strides,
             int64_t offset) {
  require_here(tensor);
  if (tensor.numel() == 0) return tenon::empty(stream(), shape_of(sizes), dtype);
  // `mutable_data` gives a lazy clone memory of its own, which a kernel that writes needs.
  const auto [memory, start] = place_of(tensor.storage().mutable_data());
  const int64_t first = start + tensor.storage_offset() * static_cast<int64_t>(tensor.itemsize());
  // Mostly a tensor is still as it was made.
  if (first == 0 && offset == 0 && memory.dtype() == dtype &&
      std::ranges::equal(memory.shape(), sizes) && std::ranges::equal(memory.strides(), strides) &&
      memory.storage_offset() == 0) {
    return memory;
  }
  const int size = tenon::dtype_bits(dtype) / 8;
  TORCH_CHECK(first % size == 0, "a tensor on Tenon must start at a multiple of its element size");
  return memory.as_strided(dtype, shape_of(sizes), shape_of(strides), first / size + offset);
}

View view(const Tensor& tensor) {
  return tensor.defined() ? whole(tensor, dtype_of(tensor.scalar_type())) : View{};
}

View bits(const Tensor& tensor) { return whole(tensor, stored_dtype(tensor.scalar_type())); }

View with_axis(const View& tensor) { return tensor.rank() == 0 ? tensor.view({1}) : tensor; }

Expr value(const Tensor& tensor) {
  if (tensor.is_cpu() && tensor.dim() == 0) return value(tensor.item());
  return view(tensor);
}

Expr value(const Scalar& number) {
  if (number.isFloatingPoint()) return number.toDouble();
  if (number.isBoolean()) return Expr(number.toBool());
  if (number.type() != at::kLong) throw NotNative{c10::str("it is given ", number.type())};
  return number.toLong();
}

Expr value(const Scalar& number, ScalarType type) {
  switch (dtype_of(type)) {
    case DType::boolean:
      return Expr(number.toBool());
    case DType::u8:
      return number.toByte();
    case DType::i8:
      return number.toChar();
    case DType::i16:
      return number.toShort();
    case DType::i32:
      return number.toInt();
    case DType::f16:
      return static_cast<float>(number.toHalf());
    case DType::bf16:
      return static_cast<float>(number.toBFloat16());
    case DType::f32:
      return number.toFloat();
    case DType::f64:
      return expr::cast(number.toDouble(), DType::f64);
    default:
      return number.toLong();
  }
}

Expr as(const Expr& value, DType dtype) {
  if (value.dtype() == dtype) return value;
  // PyTorch wraps a float into the narrow integers, where Tenon's cast saturates.
  const bool wraps = is_floating(value) && dtype > DType::boolean && dtype < DType::i32;
  return expr::cast(wraps ? expr::cast(value, DType::i64) : value, dtype);
}

Expr wide(const Expr& value) {
  const DType dtype = value.dtype();
  return dtype == DType::f16 || dtype == DType::bf16 ? expr::cast(value, DType::f32) : value;
}

Expr is_nan(const Expr& value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

Expr is_finite(const Expr& value) { return expr::abs(value) < INFINITY; }

Expr clamped(const Expr& value, const Expr& low, const Expr& high) {
  return expr::minimum(expr::maximum(value, low), high);
}

Tensor new_tensor(IntArrayRef sizes, ScalarType type, at::MemoryFormat format) {
  if (format == at::MemoryFormat::Contiguous && is_plain(sizes, type)) {
    return wrap(
        translating([&] { return tenon::empty(stream(), shape_of(sizes), dtype_of(type)); }));
  }
  return at::detail::empty_generic(sizes, &allocator(), keys, type, format);
}

Tensor new_strided(IntArrayRef sizes, IntArrayRef strides, ScalarType type) {
  if (strides.equals(c10::contiguous_strides(sizes))) return new_tensor(sizes, type);
  return at::detail::empty_strided_generic(sizes, strides, &allocator(), keys, type);
}

Tensor new_like(const Tensor& model, ScalarType type) {
  if (model.is_non_overlapping_and_dense()) {
    return new_strided(model.sizes(), model.strides(), type);
  }
  return new_strided(model.sizes(), at::infer_dense_strides(model.sizes(), model.strides()), type);
}

Tensor wrap(const View& contiguous) {
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      storage_over(contiguous), keys,
      c10::scalarTypeToTypeMeta(scalar_type_of(contiguous.dtype())));
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(
      {contiguous.shape().data(), contiguous.shape().size()});
  return tensor;
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): as ATen's out= functions do
const Tensor& assign(const Tensor& out, const Expr& result) {
  const View target = view(out);
  if (out.numel() == 0) return out;
  const bool narrows = !out.is_floating_point() && result.dtype() != target.dtype();
  ops::map(stream(), narrows ? as(result, target.dtype()) : result, target);
  return out;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

View computed(const Expr& result) { return ops::map(stream(), result); }

View computed(const Expr& result, const tenon::Shape& shape) {
  return ops::map(stream(), result, tenon::empty(stream(), shape, result.dtype()));
}

}  // namespace torch_tenon
