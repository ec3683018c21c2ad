// Seeded operands for one trial of a case.
#pragma once

#include "tool/array.hpp"
#include "tool/random.hpp"

namespace tenon::conform {

// The storage type of the operands that may be any float.
enum class Precision : std::uint8_t { f32, bf16, f16, mixed };

class Inputs {
 public:
  // With `repetitive`, most random arrays repeat along an axis, so that they can be broadcast.
  explicit Inputs(std::uint64_t seed, Precision precision = Precision::f32, bool repetitive = false)
      : random_(seed), precision_(precision), repetitive_(repetitive) {}

  tenon_dtype float_dtype();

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

 private:
  Array finish(Array array);

  Random random_;
  Precision precision_;
  bool repetitive_;
};

}  // namespace tenon::conform
