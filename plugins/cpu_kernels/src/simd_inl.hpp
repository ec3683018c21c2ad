// Vector helpers. Highway includes this file once for each instruction set.
#if defined(TENON_CPU_SIMD_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_CPU_SIMD_INL_HPP
#undef TENON_CPU_SIMD_INL_HPP
#else
#define TENON_CPU_SIMD_INL_HPP
#endif

#include <hwy/highway.h>

#include "simd.hpp"
#include "tenon/hal/dtype.hpp"

// Loops over a tile's registers have to vanish.
#define TENON_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats floats;
inline constexpr hn::RebindToSigned<Floats> integers;
inline constexpr Index lanes = hn::MaxLanes(floats);
inline constexpr bool has_32_registers = lanes == 16 || HWY_ARCH_ARM_A64;

// Highway's own f16 conversions know of infinity and NaN only where the hardware does the work.
inline constexpr bool converts_f16 = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

HWY_INLINE Vector splat(float value) { return hn::Set(floats, value); }
HWY_INLINE Vector load(const float* x) { return hn::LoadU(floats, x); }
HWY_INLINE void store(Vector value, float* out) { hn::StoreU(value, floats, out); }
HWY_INLINE float sum_of(Vector value) { return hn::GetLane(hn::SumOfLanes(floats, value)); }
HWY_INLINE float max_of(Vector value) { return hn::GetLane(hn::MaxOfLanes(floats, value)); }

template <tenon_dtype Dtype>
HWY_INLINE float widen_one(const void* x, Index i) {
  if constexpr (Dtype == TENON_F32) return static_cast<const float*>(x)[i];
  const std::uint16_t bits = static_cast<const std::uint16_t*>(x)[i];
  return Dtype == TENON_F16 ? hal::f16_to_float(bits) : hal::bf16_to_float(bits);
}

// The vector that starts at element `i`.
template <tenon_dtype Dtype>
HWY_INLINE Vector widen_vector(const void* x, Index i) {
  if constexpr (Dtype == TENON_F32) {
    return load(static_cast<const float*>(x) + i);
  } else if constexpr (converts_f16) {
    using Half = std::conditional_t<Dtype == TENON_F16, hwy::float16_t, hwy::bfloat16_t>;
    return hn::PromoteTo(floats,
                         hn::LoadU(hn::Rebind<Half, Floats>{}, static_cast<const Half*>(x) + i));
  } else {
    float values[lanes];
    for (Index lane = 0; lane < lanes; ++lane) values[lane] = widen_one<Dtype>(x, i + lane);
    return load(values);
  }
}

// The coefficients start with the constant one.
template <typename... Higher>
HWY_INLINE Vector polynomial(Vector x, float first, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(first));
  }
}

// For x up to 88.7, or NaN. Results too small for a normal float are 0, so that masked scores
// weigh nothing and no subnormal slows what follows.
HWY_INLINE Vector quick_exp(Vector x) {
  // Adding this leaves the biased exponent of 2^round(x / ln 2) in the lowest bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector biased = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Vector power = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(integers, biased)));
  const Vector n = biased - rounder;
  const Vector rest =
      hn::NegMulAdd(n, splat(1.42860682e-6F), hn::NegMulAdd(n, splat(0.693145752F), x));
  const Vector series =
      polynomial(rest, 1.F, 1.F, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720);
  return hn::IfThenZeroElse(x < splat(-87.F), series * power);
}

// Keeps NaN.
HWY_INLINE Vector at_most(Vector x, float limit) {
  return hn::IfThenElse(x > splat(limit), splat(limit), x);
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
