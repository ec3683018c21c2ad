// The steps that are an instruction or a few for each vector. They are written for one element, and
// the compiler vectorises them for each instruction set.
#include <cmath>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd_map_arithmetic.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which includes this file again for each instruction set.
#include "simd_map_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// A bool as it is stored. Any byte but 0 is true.
enum Bool : std::uint8_t {};

template <auto Function, typename Out, typename... In>
HWY_INLINE void some_elements(Out* out, Index n, const In*... sources) {
#pragma omp simd
  for (Index i = 0; i < n; ++i) out[i] = Function(sources[i]...);
}

template <auto Function, typename Out, typename... In>
HWY_INLINE void each_element(Out* out, const In*... sources) {
  some_elements<Function>(out, chunk, sources...);
}

// A second loop takes long to compile, so only what tiny launches use most has one.
template <auto Function, typename Out, typename... In>
constexpr StepFunction elementwise_with(Out (*)(In...)) {
  if constexpr (std::is_same_v<Out (*)(In...), float (*)(float, float)>) {
    return step_of<each_element<Function, Out, In...>, some_elements<Function, Out, In...>>;
  } else {
    return step_of<each_element<Function, Out, In...>>;
  }
}
template <auto Function>
constexpr StepFunction elementwise = elementwise_with<Function>(Function);

// Integers are added and multiplied as unsigned ones, which wrap.
template <typename T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                             std::type_identity<T>>::type;

template <Op Code, typename T>
HWY_INLINE T unary(T a) {
  if constexpr (Code == Op::cast) return a;
  if constexpr (Code == Op::negate) return static_cast<T>(-static_cast<Wrapping<T>>(a));
  if constexpr (Code == Op::sign) return a > 0 ? T{1} : a < 0 ? T{-1} : T{0};
  if constexpr (Code == Op::bit_not) return ~a;
  if constexpr (Code == Op::abs && std::is_integral_v<T>) return a < 0 ? unary<Op::negate>(a) : a;
  if constexpr (Code == Op::abs && !std::is_integral_v<T>) return std::fabs(a);
  if constexpr (Code == Op::floor) return std::floor(a);
  if constexpr (Code == Op::ceil) return std::ceil(a);
  if constexpr (Code == Op::trunc) return std::trunc(a);
  if constexpr (Code == Op::round) return std::nearbyint(a);
  if constexpr (Code == Op::sqrt) return std::sqrt(a);
  if constexpr (Code == Op::rsqrt) return 1 / std::sqrt(a);
}

template <Op Code, typename T>
HWY_INLINE T binary(T a, T b) {
  [[maybe_unused]] const auto x = static_cast<Wrapping<T>>(a), y = static_cast<Wrapping<T>>(b);
  [[maybe_unused]] constexpr unsigned width = 8 * sizeof(T);
  if constexpr (Code == Op::add) return static_cast<T>(x + y);
  if constexpr (Code == Op::subtract) return static_cast<T>(x - y);
  if constexpr (Code == Op::multiply) return static_cast<T>(x * y);
  if constexpr (Code == Op::divide) return a / b;
  if constexpr (Code == Op::minimum) return std::isnan(a) ? a : a < b ? a : b;
  if constexpr (Code == Op::maximum) return std::isnan(a) ? a : a > b ? a : b;
  if constexpr (Code == Op::copysign) return std::copysign(a, b);
  if constexpr (Code == Op::bit_and) return a & b;
  if constexpr (Code == Op::bit_or) return a | b;
  if constexpr (Code == Op::bit_xor) return a ^ b;
  if constexpr (Code == Op::shift_left) return y < width ? static_cast<T>(x << y) : 0;
  if constexpr (Code == Op::shift_right) return a >> (y < width ? y : width - 1);
}

template <Op Code, typename T>
HWY_INLINE Bool compare(T a, T b) {
  if constexpr (Code == Op::equal) return static_cast<Bool>(a == b);
  if constexpr (Code == Op::not_equal) return static_cast<Bool>(a != b);
  if constexpr (Code == Op::less) return static_cast<Bool>(a < b);
  if constexpr (Code == Op::less_equal) return static_cast<Bool>(a <= b);
}

template <Op Code>
HWY_INLINE Bool logic(Bool a, Bool b) {
  const std::uint8_t x = a != 0 ? 1 : 0, y = b != 0 ? 1 : 0;
  if constexpr (Code == Op::equal) return compare<Code>(x, y);
  if constexpr (Code != Op::equal) return static_cast<Bool>(binary<Code>(x, y));
}

HWY_INLINE Bool logical_not(Bool a) { return static_cast<Bool>(a == 0); }

template <typename Bits>
HWY_INLINE Bits select(Bool condition, Bits yes, Bits no) {
  return condition != 0 ? yes : no;
}

template <typename To, typename From>
HWY_INLINE To convert(From value) {
  if constexpr (std::is_same_v<To, Bool> || std::is_same_v<From, Bool>) {
    return static_cast<To>(value != 0 ? 1 : 0);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    constexpr auto least = static_cast<From>(Limits::min()),
                   most = static_cast<From>(Limits::max());
    const auto inside = static_cast<To>(value > least && value < most ? value : 0);
    return value <= least ? Limits::min() : value >= most ? Limits::max() : inside;
  } else {
    return static_cast<To>(value);
  }
}

template <tenon_dtype Dtype>
HWY_INLINE void widen_chunk(float* out, const std::uint16_t* x) {
  for (Index i = 0; i < chunk; i += lanes) store(widen_vector<Dtype>(x, i), out + i);
}

HWY_INLINE void narrow_to_f16(std::uint16_t* out, const float* x) {
  if constexpr (converts_f16) {
    const hn::Rebind<hwy::float16_t, Floats> halves;
    for (Index i = 0; i < chunk; i += lanes) {
      hn::StoreU(hn::DemoteTo(halves, load(x + i)), halves,
                 reinterpret_cast<hwy::float16_t*>(out + i));
    }
  } else {
    for (Index i = 0; i < chunk; ++i) out[i] = hal::float_to_f16(x[i]);
  }
}

HWY_INLINE std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded =
      value != value ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1U);
  return static_cast<std::uint16_t>(rounded >> 16);
}

template <Op... Codes>
struct Among {
  template <typename T>
  static StepFunction unaries(Op op) {
    StepFunction found = nullptr;
    ((found = op == Codes ? elementwise<unary<Codes, T>> : found), ...);
    return found;
  }
  template <typename T>
  static StepFunction binaries(Op op) {
    StepFunction found = nullptr;
    ((found = op == Codes ? elementwise<binary<Codes, T>> : found), ...);
    return found;
  }
  template <typename T>
  static StepFunction comparisons(Op op) {
    StepFunction found = nullptr;
    ((found = op == Codes ? elementwise<compare<Codes, T>> : found), ...);
    return found;
  }
};

template <typename T>
StepFunction number_step(Op op) {
  using enum Op;
  StepFunction candidates[5]{Among<equal, not_equal, less, less_equal>::comparisons<T>(op),
                             Among<negate, abs, sign>::unaries<T>(op),
                             Among<add, subtract, multiply, minimum, maximum>::binaries<T>(op)};
  if constexpr (std::is_integral_v<T>) {
    candidates[3] = Among<bit_not>::unaries<T>(op);
    candidates[4] = Among<bit_and, bit_or, bit_xor, shift_left, shift_right>::binaries<T>(op);
  } else {
    candidates[3] = Among<floor, ceil, trunc, round, sqrt, rsqrt>::unaries<T>(op);
    candidates[4] = Among<divide, copysign>::binaries<T>(op);
  }
  for (const StepFunction candidate : candidates) {
    if (candidate != nullptr) return candidate;
  }
  return nullptr;
}

StepFunction bool_step(Op op) {
  switch (op) {
    case Op::bit_not:
      return elementwise<logical_not>;
    case Op::bit_and:
      return elementwise<logic<Op::bit_and>>;
    case Op::bit_or:
      return elementwise<logic<Op::bit_or>>;
    case Op::bit_xor:
    case Op::not_equal:
      return elementwise<logic<Op::bit_xor>>;
    case Op::equal:
      return elementwise<logic<Op::equal>>;
    default:
      return nullptr;
  }
}

// Indexed by the logarithm of the element size.
constexpr StepFunction selections[]{
    elementwise<select<std::uint8_t>>, elementwise<select<std::uint16_t>>,
    elementwise<select<std::uint32_t>>, elementwise<select<std::uint64_t>>};
constexpr StepFunction moves[]{
    elementwise<unary<Op::cast, std::uint8_t>>, elementwise<unary<Op::cast, std::uint16_t>>,
    elementwise<unary<Op::cast, std::uint32_t>>, elementwise<unary<Op::cast, std::uint64_t>>};

int size_class(tenon_dtype dtype) {
  return std::countr_zero(static_cast<unsigned>(hal::element_size(dtype)));
}

// Indexed by dtype, from bool to i64.
template <typename From>
constexpr StepFunction to_integers[]{nullptr,
                                     elementwise<convert<Bool, From>>,
                                     elementwise<convert<std::uint8_t, From>>,
                                     elementwise<convert<std::int8_t, From>>,
                                     elementwise<convert<std::uint16_t, From>>,
                                     elementwise<convert<std::int16_t, From>>,
                                     elementwise<convert<std::uint32_t, From>>,
                                     elementwise<convert<std::int32_t, From>>,
                                     elementwise<convert<std::uint64_t, From>>,
                                     elementwise<convert<std::int64_t, From>>};

template <typename From>
StepFunction conversion_to(tenon_dtype to) {
  if (to == TENON_F32) return elementwise<convert<float, From>>;
  if (to == TENON_F64) return elementwise<convert<double, From>>;
  if constexpr (std::is_same_v<From, std::uint64_t>) {
    return to_integers<std::int64_t>[to];
  } else {
    return to_integers<From>[to];
  }
}

}  // namespace

StepFunction find_arithmetic(Op op, tenon_dtype type) {
  if (op == Op::select) return selections[size_class(type)];
  if (type == TENON_BOOL) return bool_step(op);
  if (type == TENON_I32) return number_step<std::int32_t>(op);
  if (type == TENON_I64) return number_step<std::int64_t>(op);
  if (type == TENON_F32) return number_step<float>(op);
  return type == TENON_F64 ? number_step<double>(op) : nullptr;
}

StepFunction find_conversion(tenon_dtype from, tenon_dtype to) {
  if (from == to) return moves[size_class(to)];
  if (to == TENON_F16) return step_of<narrow_to_f16>;
  if (to == TENON_BF16) return elementwise<to_bf16>;
  switch (from) {
    case TENON_F16:
      return step_of<widen_chunk<TENON_F16>>;
    case TENON_BF16:
      return step_of<widen_chunk<TENON_BF16>>;
    case TENON_U8:
      return elementwise<convert<std::int32_t, std::uint8_t>>;
    case TENON_I8:
      return elementwise<convert<std::int32_t, std::int8_t>>;
    case TENON_U16:
      return elementwise<convert<std::int32_t, std::uint16_t>>;
    case TENON_I16:
      return elementwise<convert<std::int32_t, std::int16_t>>;
    case TENON_U32:
      return elementwise<convert<std::int64_t, std::uint32_t>>;
    case TENON_BOOL:
      return conversion_to<Bool>(to);
    case TENON_I32:
      return conversion_to<std::int32_t>(to);
    case TENON_U64:
      return conversion_to<std::uint64_t>(to);
    case TENON_I64:
      return conversion_to<std::int64_t>(to);
    case TENON_F32:
      return conversion_to<float>(to);
    default:
      return conversion_to<double>(to);
  }
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(find_arithmetic);
HWY_EXPORT(find_conversion);

StepFunction arithmetic_step(Op op, tenon_dtype type) {
  return HWY_DYNAMIC_DISPATCH(find_arithmetic)(op, type);
}

StepFunction conversion_step(tenon_dtype from, tenon_dtype to) {
  return HWY_DYNAMIC_DISPATCH(find_conversion)(from, to);
}

}  // namespace tenon::cpu
#endif
