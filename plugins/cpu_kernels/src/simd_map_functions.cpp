// The steps that are vector routines: the common functions of f32, and Philox. The functions take
// any argument, and their polynomials are minimax fits over the ranges given.
#include <algorithm>
#include <cmath>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd_map_functions.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which includes this file again for each instruction set.
#include "simd_map_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using Integers = hn::Vec<decltype(hn::RebindToSigned<Floats>{})>;

constexpr float log2e = std::numbers::log2e_v<float>;
constexpr float ln2_high = 0.693145752F, ln2_low = 1.42860682e-6F;  // the first has 16 bits

HWY_INLINE Integers bits_of(Vector x) { return hn::BitCast(integers, x); }
HWY_INLINE Vector from_bits(Integers bits) { return hn::BitCast(floats, bits); }
HWY_INLINE Vector magnitude(Vector x) { return hn::AndNot(splat(-0.F), x); }

// Adding this rounds to an integer n, and leaves the exponent field of 2^(n + Bias) in the low
// bits.
template <int Bias>
constexpr float rounder = 0x1.8p23F + 127 + Bias;
HWY_INLINE Vector power_of(Vector rounded) {
  return from_bits(hn::ShiftLeft<23>(bits_of(rounded)));
}

// x - n ln 2
HWY_INLINE Vector less_ln2(Vector x, Vector n) {
  return hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x));
}

// (e^r - 1 - r) / r^2, for |r| up to ln 2 / 2.
HWY_INLINE Vector exp_curve(Vector r) {
  return polynomial(r, 0.49999997F, 0.166665465F, 0.0416674353F, 0.00836625881F, 0.00138706458F);
}
HWY_INLINE Vector exp_series(Vector r) {
  return hn::MulAdd(hn::MulAdd(exp_curve(r), r, splat(1)), r, splat(1));
}

// Multiplies by 2^n in two halves, which reaches the subnormals and overflows where it should.
HWY_INLINE Vector scaled(Vector value, Vector rounded) {
  const Integers sum = bits_of(rounded) - bits_of(splat(rounder<-254>));
  const Integers half = hn::ShiftRight<1>(sum);
  return value * from_bits(hn::ShiftLeft<23>(half)) * from_bits(hn::ShiftLeft<23>(sum - half));
}

HWY_INLINE Vector exp(Vector x) {
  x = at_most(x, 89);
  const Vector rounded = hn::MulAdd(x, splat(log2e), splat(rounder<0>));
  const Vector series = exp_series(less_ln2(x, rounded - splat(rounder<0>)));
  return hn::IfThenZeroElse(x < splat(-104), scaled(series, rounded));
}

HWY_INLINE Vector exp2(Vector x) {
  x = at_most(x, 129);
  const Vector rounded = x + splat(rounder<0>);
  const Vector rest = (x - (rounded - splat(rounder<0>))) * splat(std::numbers::ln2_v<float>);
  return hn::IfThenZeroElse(x < splat(-151), scaled(exp_series(rest), rounded));
}

// 2^-32 * 2^(x + 32), for x from -158 to 0. The detour reaches the subnormals.
HWY_INLINE Vector falling_exp2(Vector x) {
  constexpr float low = 0x1p-32F;
  const Vector rounded = x + splat(rounder<32>);
  return power_of(rounded) * polynomial(x - (rounded - splat(rounder<32>)), low, low * 0.693147004F,
                                        low * 0.240222454F, low * 0.0555070788F,
                                        low * 0.00967136119F, low * 0.00132708973F);
}

HWY_INLINE Vector expm1(Vector x) {
  const Vector clamped = hn::IfThenElse(x < splat(-20), splat(-20), at_most(x, 89));
  const Vector rounded = hn::MulAdd(clamped, splat(log2e), splat(rounder<-1>));
  const Vector r = less_ln2(clamped, rounded - splat(rounder<-1>));
  // Half of the result is made first, since 2^128 is no float.
  const Vector power = power_of(rounded);
  const Vector half = hn::MulAdd(power, hn::MulAdd(exp_curve(r) * r, r, r), power - splat(0.5F));
  return hn::IfThenElse(magnitude(x) < splat(0x1p-30F), x, half + half);
}

// Of a positive finite number, as `exponent * ln 2 + rest`.
struct Logarithm {
  Vector exponent, rest;
};

HWY_INLINE Logarithm split_log(Vector x) {
  const auto tiny = x < splat(0x1p-126F);
  const Integers bits = bits_of(x * hn::IfThenElse(tiny, splat(0x1p32F), splat(1)));
  const Integers exponent = hn::ShiftRight<23>(bits - bits_of(splat(0.707106769F)));
  const Vector f = from_bits(bits - hn::ShiftLeft<23>(exponent)) - splat(1);  // -0.293 to 0.415
  const Vector curve =
      polynomial(f, -0.499999881F, 0.333333254F, -0.250016004F, 0.200020015F, -0.166087538F,
                 0.141811505F, -0.132447615F, 0.129092023F, -0.0762357861F);
  return {hn::ConvertTo(floats, exponent) - hn::IfThenElseZero(tiny, splat(32)),
          hn::MulAdd(curve * f, f, f)};
}

// Makes `finish(split_log(x))` right for every x.
template <typename Finish>
HWY_INLINE Vector logarithm(Vector x, Finish finish) {
  const Vector unusual = hn::IfThenElse(
      x == splat(0), splat(-infinity),
      hn::IfThenElse(x < splat(0), splat(std::numeric_limits<float>::quiet_NaN()), x));
  const auto ordinary = hn::And(x > splat(0), x < splat(infinity));
  return hn::IfThenElse(ordinary, finish(split_log(hn::IfThenElse(ordinary, x, splat(1)))),
                        unusual);
}

HWY_INLINE Vector natural(Vector exponent, Vector rest) {
  return hn::MulAdd(exponent, splat(ln2_high), hn::MulAdd(exponent, splat(ln2_low), rest));
}

HWY_INLINE Vector log(Vector x) {
  return logarithm(x, [](Logarithm parts) HWY_ATTR { return natural(parts.exponent, parts.rest); });
}

HWY_INLINE Vector log2(Vector x) {
  return logarithm(x, [](Logarithm parts) HWY_ATTR {
    return hn::MulAdd(parts.rest, splat(log2e), parts.exponent);
  });
}

HWY_INLINE Vector log1p(Vector x) {
  const Vector sum = splat(1) + x;
  const Vector lost = (x - (sum - splat(1))) / sum;
  const Vector result = logarithm(
      sum, [=](Logarithm parts) HWY_ATTR { return natural(parts.exponent, parts.rest + lost); });
  return hn::IfThenElse(sum == splat(1), x, result);
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector twice = at_most(magnitude(x), 10) * splat(2);
  const Vector rounded = hn::MulAdd(twice, splat(log2e), splat(rounder<0>));
  const Vector r = less_ln2(twice, rounded - splat(rounder<0>));
  const Vector power = power_of(rounded);
  const Vector grown = hn::MulAdd(power, hn::MulAdd(exp_curve(r) * r, r, r), power - splat(1));
  return hn::CopySignToAbs(grown / (grown + splat(2)), x);
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector fall = hn::Or(x, splat(-0.F));
  const Vector rounded = hn::MulAdd(fall, splat(log2e), splat(rounder<32>));
  const Vector series = exp_series(less_ln2(fall, rounded - splat(rounder<32>)));
  const Vector small =
      hn::IfThenZeroElse(fall < splat(-104), series * splat(0x1p-32F) * power_of(rounded));
  return hn::IfThenElse(x < splat(0), small, splat(1)) / (splat(1) + small);
}

HWY_INLINE Vector silu(Vector x) { return x * sigmoid(x); }

HWY_INLINE Vector erf(Vector x) {
  const Vector a = at_most(magnitude(x), 4);
  // Up to 0.9, and from there to 4, where the polynomial is log2(erfc(a)) / a.
  const Vector near = a * polynomial(a * a, 1.12837911F, -0.376122177F, 0.112789921F,
                                     -0.0266664661F, 0.00484924065F, -0.000527041848F);
  const Vector rest =
      falling_exp2(a * polynomial(a, -1.62828469F, -0.916373312F, -0.153196156F, 0.0342208482F,
                                  -0.00522670709F, 0.000458852097F, -1.55274211e-05F));
  return hn::CopySign(hn::IfThenElse(a < splat(0.9F), near, splat(1) - rest), x);
}

HWY_INLINE Vector gelu(Vector x) {
  // The normal distribution's tail, to a relative error, so that no cancellation spoils negative x.
  const Vector a = hn::Min(magnitude(x), splat(14.5F));
  const Vector t = splat(1) / hn::MulAdd(a, splat(0.3125F), splat(1));
  const Vector tail = t *
                      polynomial(t, 0.124765791F, 0.123380542F, 0.118681833F, 0.0773943514F,
                                 0.0452518463F, 0.0894704014F, -0.107946299F, 0.0290015563F) *
                      falling_exp2(a * splat(-log2e / 2) * a);
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), and these are the coefficients of 2 u.
HWY_INLINE Vector gelu_tanh(Vector x) {
  return x * sigmoid(x * polynomial(x * x, 1.59576912F, 1.59576912F * 0.044715F));
}

template <auto Function>
HWY_INLINE void each_vector(float* out, const float* x) {
  for (Index i = 0; i < chunk; i += lanes) store(Function(load(x + i)), out + i);
}

// The functions below work in f64.
using Doubles = hn::ScalableTag<double>;
using Wide = hn::Vec<Doubles>;
constexpr Doubles doubles;
constexpr hn::RebindToUnsigned<Doubles> words;
constexpr hn::Rebind<float, Doubles> few_floats;
constexpr Index wide_lanes = hn::MaxLanes(doubles);
using Words = hn::Vec<hn::RebindToUnsigned<Doubles>>;

constexpr double wide_rounder = 0x1.8p52;

HWY_INLINE Wide wide(double value) { return hn::Set(doubles, value); }
HWY_INLINE Words word(std::uint64_t value) { return hn::Set(words, value); }
HWY_INLINE Wide load_wide(const float* x) {
  return hn::PromoteTo(doubles, hn::LoadU(few_floats, x));
}
HWY_INLINE void store_wide(Wide value, float* out) {
  hn::StoreU(hn::DemoteTo(few_floats, value), few_floats, out);
}

template <typename... Higher>
HWY_INLINE Wide wide_polynomial(Wide x, double first, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return wide(first);
  } else {
    return hn::MulAdd(wide_polynomial(x, higher...), x, wide(first));
  }
}

// Changes the sign if the integer in `rounded` is odd.
HWY_INLINE Wide flipped_if_odd(Wide value, Wide rounded) {
  return hn::Xor(value, hn::BitCast(doubles, hn::ShiftLeft<63>(hn::BitCast(words, rounded))));
}

// Takes off a multiple of pi, and for the cosine half of pi less, and gives the sine of the rest.
template <bool Cosine>
HWY_INLINE Wide wave(Wide x) {
  constexpr double pi_high = 0x1.921fb5p1, pi_low = 0x1.110b4611a6263p-25;
  const Wide turns = x * wide(std::numbers::inv_pi);
  const Wide rounded = (Cosine ? turns + wide(0.5) : turns) + wide(wide_rounder);
  const Wide whole = rounded - wide(wide_rounder), n = Cosine ? whole - wide(0.5) : whole;
  const Wide r = hn::NegMulAdd(n, wide(pi_low), hn::NegMulAdd(n, wide(pi_high), x));
  return flipped_if_odd(r * wide_polynomial(r * r, 1., -0.166666604361683, 0.0083330873956097,
                                            -0.000198110498859652, 2.60878121303389e-06),
                        rounded);
}

// The C library takes the arguments that are too large for `wave`.
template <bool Cosine>
HWY_INLINE void wave_chunk(float* out, const float* x) {
  constexpr float limit = 0x1p24F;
  auto large = hn::FirstN(floats, 0);
  for (Index i = 0; i < chunk; i += lanes)
    large = hn::Or(large, magnitude(load(x + i)) > splat(limit));
  float spare[chunk];
  float* const results = hn::AllFalse(floats, large) ? out : spare;
  for (Index i = 0; i < chunk; i += wide_lanes)
    store_wide(wave<Cosine>(load_wide(x + i)), results + i);
  for (Index i = 0; results == spare && i < chunk; ++i) {
    out[i] = std::fabs(x[i]) > limit ? (Cosine ? std::cos(x[i]) : std::sin(x[i])) : spare[i];
  }
}

// |a|^b, for finite a and b of which a is not 0. It is good to 1e-9, so exact powers stay exact.
HWY_INLINE Wide power_of_magnitude(Wide a, Wide b) {
  const Words bits = hn::BitCast(words, hn::AndNot(wide(-0.), a));
  const Words one = hn::BitCast(words, wide(1));
  const Words field =
      hn::ShiftRight<52>(bits + (one - hn::BitCast(words, wide(std::numbers::sqrt2 / 2))));
  const Wide m = hn::BitCast(doubles, bits - hn::ShiftLeft<52>(field) + one);
  const Wide exponent = hn::BitCast(doubles, field + hn::BitCast(words, wide(wide_rounder))) -
                        wide(wide_rounder + 1023);
  const Wide s = (m - wide(1)) / (m + wide(1));
  const Wide atanh =
      s * wide_polynomial(s * s, 1., 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13);
  const Wide y =
      hn::Min(hn::Max(b * hn::MulAdd(atanh, wide(2 * std::numbers::log2e), exponent), wide(-200)),
              wide(200));
  const Wide rounded = y + wide(wide_rounder + 1023);
  const Wide r = (y - (rounded - wide(wide_rounder + 1023))) * wide(std::numbers::ln2);
  return hn::BitCast(doubles, hn::ShiftLeft<52>(hn::BitCast(words, rounded))) *
         wide_polynomial(r, 1., 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040,
                         1. / 40320);
}

// The C library takes what is unusual, which is marked with NaN at first.
HWY_INLINE void power_chunk(float* out, const float* bases, const float* exponents) {
  float results[chunk];
  bool all_usual = true;
  for (Index i = 0; i < chunk; i += wide_lanes) {
    const Wide a = load_wide(bases + i), b = load_wide(exponents + i), zero = wide(0);
    const Wide rounded = b + wide(wide_rounder);
    const Wide size = hn::IfThenZeroElse(a == zero, power_of_magnitude(a, b));
    const Wide result = hn::Or(size, hn::And(a, flipped_if_odd(zero, rounded)));
    const auto usual =
        hn::And(hn::And(hn::And(hn::Abs(a) < wide(infinity), hn::Abs(b) < wide(0x1p50)),
                        hn::Or(hn::Not(a == zero), b > zero)),
                hn::Or(a > zero, rounded - wide(wide_rounder) == b));
    const auto overflows = size >= wide(0x1.fffffep127);
    const auto kept = hn::AndNot(overflows, usual);
    all_usual = all_usual && hn::AllTrue(doubles, kept);
    store_wide(hn::IfThenElse(kept, result, wide(std::numeric_limits<double>::quiet_NaN())),
               results + i);
  }
  for (Index i = 0; !all_usual && i < chunk; ++i) {
    if (std::isnan(results[i])) results[i] = std::pow(bases[i], exponents[i]);
  }
  std::memcpy(out, results, sizeof results);
}

// Philox4x32-10. Each word is the low half of a lane, whose high half is of no account.
HWY_INLINE void philox_block(Words seed, Words counter, Words block, Words* x) {
  const auto times = [](Words value, std::uint32_t factor) HWY_ATTR {
    const hn::ScalableTag<std::uint32_t> halves;
    return hn::MulEven(hn::BitCast(halves, value), hn::Set(halves, factor));
  };
  Words key0 = seed, key1 = hn::ShiftRight<32>(seed);
  x[0] = block, x[1] = hn::ShiftRight<32>(block), x[2] = counter,
  x[3] = hn::ShiftRight<32>(counter);
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const Words first = times(x[0], 0xD2511F53), second = times(x[2], 0xCD9E8D57);
    x[0] = hn::Xor(hn::ShiftRight<32>(second), hn::Xor(x[1], key0));
    x[2] = hn::Xor(hn::ShiftRight<32>(first), hn::Xor(x[3], key1));
    x[1] = second, x[3] = first;
    key0 += word(0x9E3779B9), key1 += word(0xBB67AE85);
  }
}

HWY_INLINE void philox_chunk(std::uint64_t* out, const std::uint64_t* seeds,
                             const std::uint64_t* counters, const std::uint64_t* elements) {
  for (Index i = 0; i < chunk; i += wide_lanes) {
    const Words element = hn::LoadU(words, elements + i);
    Words x[4];
    philox_block(hn::LoadU(words, seeds + i), hn::LoadU(words, counters + i),
                 hn::ShiftRight<2>(element), x);
    const auto odd = hn::TestBit(element, word(1));
    const Words chosen =
        hn::IfThenElse(hn::TestBit(element, word(2)), hn::IfThenElse(odd, x[3], x[2]),
                       hn::IfThenElse(odd, x[1], x[0]));
    hn::StoreU(hn::And(chosen, word(0xffffffff)), words, out + i);
  }
}

// Four elements share a block. Where the elements lie close together in one sequence, as they
// mostly do, each block is made once.
void philox(const void* seed, const void* counter, void* results, Index n, const void* third,
            unsigned uniform) {
  constexpr Index most_blocks = 512;
  const auto* const elements = static_cast<const std::uint64_t*>(third);
  if (uniform != 0b011 || n < chunk)
    return step_of<philox_chunk>(seed, counter, results, n, third, uniform);
  const std::uint64_t first = elements[0] / 4, blocks = elements[n - 1] / 4 - first + 1;
  std::uint64_t outside =
      0;  // its highest bit is set by a block before the first or after the last
  for (Index i = 0; i < n; ++i) {
    const std::uint64_t block = elements[i] / 4 - first;
    outside |= block | (blocks - 1 - block);
  }
  if (outside >> 63 != 0 || blocks > static_cast<std::uint64_t>(std::min(n, most_blocks))) {
    return step_of<philox_chunk>(seed, counter, results, n, third, uniform);
  }
  alignas(64) std::uint64_t table[4][most_blocks];
  const Words key = word(*static_cast<const std::uint64_t*>(seed));
  const Words sequence = word(*static_cast<const std::uint64_t*>(counter));
  Words block = hn::Iota(words, 0) + word(first);
  for (std::uint64_t i = 0; i < blocks; i += 2 * wide_lanes, block += word(2 * wide_lanes)) {
    Words x[4], y[4];
    philox_block(key, sequence, block, x);
    philox_block(key, sequence, block + word(wide_lanes), y);
    for (int k = 0; k < 4; ++k) {
      hn::Store(x[k], words, table[k] + i);
      hn::Store(y[k], words, table[k] + i + wide_lanes);
    }
  }
  auto* const out = static_cast<std::uint64_t*>(results);
  for (Index i = 0; i < n; ++i) {
    out[i] = static_cast<std::uint32_t>(table[elements[i] % 4][elements[i] / 4 - first]);
  }
}

}  // namespace

StepFunction find_function(Op op, tenon_dtype type) {
  if (op == Op::philox) return philox;
  static constexpr std::pair<Op, StepFunction> steps[]{
      {Op::exp, step_of<each_vector<exp>>},
      {Op::exp2, step_of<each_vector<exp2>>},
      {Op::expm1, step_of<each_vector<expm1>>},
      {Op::log, step_of<each_vector<log>>},
      {Op::log2, step_of<each_vector<log2>>},
      {Op::log1p, step_of<each_vector<log1p>>},
      {Op::tanh, step_of<each_vector<tanh>>},
      {Op::erf, step_of<each_vector<erf>>},
      {Op::sigmoid, step_of<each_vector<sigmoid>>},
      {Op::silu, step_of<each_vector<silu>>},
      {Op::gelu, step_of<each_vector<gelu>>},
      {Op::gelu_tanh, step_of<each_vector<gelu_tanh>>},
      {Op::sin, step_of<wave_chunk<false>>},
      {Op::cos, step_of<wave_chunk<true>>},
      {Op::power, step_of<power_chunk>}};
  for (const auto& [code, function] : steps) {
    if (code == op && type == TENON_F32) return function;
  }
  return nullptr;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(find_function);

StepFunction function_step(Op op, tenon_dtype type) {
  return HWY_DYNAMIC_DISPATCH(find_function)(op, type);
}

}  // namespace tenon::cpu
#endif
