// Seeded operands for one trial of a case.
#pragma once

#include "tool/array.hpp"
#include "tool/random.hpp"

namespace tenon::conform {

// The storage type of the operands that may be any float. A mixture has no f64.
enum class Precision : std::uint8_t { f32, bf16, f16, f64, mixed };

class Inputs {
 public:
  // With `repetitive`, most random arrays repeat along an axis, so that they can be broadcast.
  explicit Inputs(std::uint64_t seed, Precision precision = Precision::f32, bool repetitive = false)
      : random_(seed), precision_(precision), repetitive_(repetitive) {}

  tenon_dtype float_dtype();
  tenon_dtype dtype_in(hal::DTypeSet set);
  Index below(Index limit) { return static_cast<Index>(random_.below(limit)); }

  // These three have the trial's precision.
  Array floats(const Shape& shape, double least = -1, double most = 1) {
    return reals(float_dtype(), shape, least, most);
  }
  Array listed(const Shape& shape, const std::vector<double>& values) {
    return {float_dtype(), shape, values};
  }
  Array out(const Shape& shape) { return {float_dtype(), shape}; }

  Array reals(tenon_dtype dtype, const Shape& shape, double least = -1, double most = 1);
  // Whole numbers from `least` to `most`, both included.
  Array integers(tenon_dtype dtype, const Shape& shape, Index least, Index most);
  // Any bits that the dtype allows.
  Array bits(tenon_dtype dtype, const Shape& shape);
  // Random picks from `values`.
  Array picks(tenon_dtype dtype, const Shape& shape, const std::vector<double>& values);
  Array picks(const Array& values, const Shape& shape);
  // Reals from -1 to 1 for a float dtype, and any bits for another.
  Array any(tenon_dtype dtype, const Shape& shape) {
    return is_float(dtype) ? reals(dtype, shape) : bits(dtype, shape);
  }

 private:
  Array finish(Array array);

  Random random_;
  Precision precision_;
  bool repetitive_;
};

}  // namespace tenon::conform
