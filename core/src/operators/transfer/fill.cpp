#include "operators/ops/dispatch.hpp"
#include "operators/transfer/elements.hpp"
#include "tenon/hal/operators/data.hpp"
#include "tenon/transfer.hpp"

namespace tenon {

void fill(const Stream& stream, const Tensor& target, double value) {
  const auto bits = static_cast<std::int64_t>(detail::encode_element(value, target.dtype()));
  if (dtype_bits(target.dtype()) < 8) return fill(stream, target.view({-1}).view_as(DType::u8), 0);
  if (target.is_pinned()) {
    return copy(stream, full(stream, target.shape(), value, target.dtype()), target);
  }
  detail::dispatch(stream, hal::operators::fill::schema, {&target}, {}, {{.integer = bits}});
}

Tensor full(const Stream& stream, const Shape& shape, double value, DType dtype) {
  Tensor result = empty(stream, shape, dtype);
  fill(stream, result, value);
  return result;
}

}  // namespace tenon
