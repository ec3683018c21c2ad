#include "tool/inputs.hpp"

namespace tenon::conform {

tenon_dtype Inputs::float_dtype() {
  constexpr tenon_dtype dtypes[]{TENON_F32, TENON_BF16, TENON_F16, TENON_F64};
  return dtypes[precision_ == Precision::mixed ? random_.below(3) : static_cast<int>(precision_)];
}

tenon_dtype Inputs::dtype_in(hal::DTypeSet set) {
  const std::vector<tenon_dtype> dtypes = dtypes_in(set);
  return dtypes[random_.below(dtypes.size())];
}

Array Inputs::reals(tenon_dtype dtype, const Shape& shape, double least, double most) {
  Array array(dtype, shape);
  for (Index i = 0; i < array.size(); ++i) array.set(i, random_.between(least, most));
  return finish(std::move(array));
}

Array Inputs::integers(tenon_dtype dtype, const Shape& shape, Index least, Index most) {
  Array array(dtype, shape);
  for (Index i = 0; i < array.size(); ++i) {
    const Index value = least + below(most - least + 1);
    array.set(i, static_cast<double>(dtype == TENON_BOOL ? value & 1 : value));
  }
  return finish(std::move(array));
}

Array Inputs::bits(tenon_dtype dtype, const Shape& shape) {
  Array array(dtype, shape);
  for (Index i = 0; i < array.size(); ++i) {
    array.set_bits(i, dtype == TENON_BOOL ? random_.below(2) : random_.next());
  }
  return finish(std::move(array));
}

Array Inputs::picks(tenon_dtype dtype, const Shape& shape, const std::vector<double>& values) {
  return picks(Array(dtype, {std::ssize(values)}, values), shape);
}

Array Inputs::picks(const Array& values, const Shape& shape) {
  Array array(values.dtype(), shape);
  for (Index i = 0; i < array.size(); ++i) array.set_bits(i, values.bits(below(values.size())));
  return finish(std::move(array));
}

Array Inputs::finish(Array array) {
  const Shape& shape = array.shape();
  if (!repetitive_ || shape.empty() || random_.below(4) == 0) return array;
  const std::size_t axis = random_.below(shape.size());
  const Index inner = element_count({shape.begin() + axis + 1, shape.end()});
  for (Index i = 0; i < array.size(); ++i) {
    if (i / inner % shape[axis] > 0) array.set_bits(i, array.bits(i - inner));
  }
  return array;
}

}  // namespace tenon::conform
