// `map`, and `copy` with it. The recipe writes PARAMETERS and three more macros from the program:
// INPUTS(X) and OUTPUTS(X) name the operands, and NODES computes one lane.
//
// In the meanings below, a, b and c are a node's sources, T is its type and U is T's unsigned form.
// Functions of floats that have no entry are C's.
#include "philox.h"

#define any_select(T, U) (a ? b : c)
#define any_equal(T, U) (a == b)
#define any_not_equal(T, U) (a != b)
#define any_less(T, U) (a < b)
#define any_less_equal(T, U) (a <= b)

#define bool_bit_not(T, U) (!a)
#define bool_bit_and(T, U) (a && b)
#define bool_bit_or(T, U) (a || b)
#define bool_bit_xor(T, U) (a != b)

#define SIGN(T) AS(T, (a > 0 ? 1 : 0) - (a < 0 ? 1 : 0))
#define SHIFTS(T, U) (AS(U, b) < (AS(U, -1) > 0xffffffffu ? 64 : 32))
// Whether a remainder must be moved to the sign of b.
#define CROSSES(rest) ((rest) != 0 && ((rest) < 0) != (b < 0))

#define integer_philox(T, U) philox(AS(U, a), AS(U, b), AS(U, c))
#define integer_bit_not(T, U) (~a)
#define integer_bit_and(T, U) (a & b)
#define integer_bit_or(T, U) (a | b)
#define integer_bit_xor(T, U) (a ^ b)
#define integer_shift_left(T, U) (SHIFTS(T, U) ? AS(U, a) << b : AS(U, 0))
#define integer_shift_right(T, U) (SHIFTS(T, U) ? a >> b : AS(T, a < 0 ? -1 : 0))
#define integer_negate(T, U) (AS(U, 0) - AS(U, a))
// A choice between a and -a would become an instruction that Oclgrind lacks.
#define integer_abs(T, U) (AS(U, a) * AS(U, SIGN(T)))
#define integer_sign(T, U) SIGN(T)
#define integer_add(T, U) (AS(U, a) + AS(U, b))
#define integer_subtract(T, U) (AS(U, a) - AS(U, b))
#define integer_multiply(T, U) (AS(U, a) * AS(U, b))
#define DIVISOR(T) (b == 0 || b == -1 ? AS(T, 1) : b)
#define QUOTIENT(T) (a / DIVISOR(T))
#define integer_divide(T, U) \
  (b == 0 ? AS(U, 0) : b == -1 ? integer_negate(T, U) : AS(U, QUOTIENT(T)))
#define integer_fmod(T, U) (a - QUOTIENT(T) * DIVISOR(T))
#define integer_floor_divide(T, U) \
  (integer_divide(T, U) - AS(U, CROSSES(integer_fmod(T, U)) ? 1 : 0))
#define integer_remainder(T, U) \
  (integer_fmod(T, U) + (CROSSES(integer_fmod(T, U)) ? b : AS(T, 0)))
#define integer_minimum(T, U) (a < b ? a : b)
#define integer_maximum(T, U) (a > b ? a : b)
#define integer_power(T, U) \
  (b < 0 && a != 1 && a != -1 ? AS(u64, 0) : wrapped_power(AS(u64, a), AS(u64, b)))

DEVICE u64 wrapped_power(u64 base, u64 exponent) {
  u64 result = 1, square = base;
  for (u64 rest = exponent; rest != 0; rest >>= 1) {
    if ((rest & 1) != 0) result *= square;
    square *= square;
  }
  return result;
}

// Each constant is the sum of two floats, so that a kernel without f64 has no literal of that type.
// The first has all its digits, since GLSL's compiler does not round it.
#define PRECISE(T, high, low) (AS(T, high) + AS(T, low))
#define ROOT_HALF(T) PRECISE(T, 0.707106769084930419921875f, 1.21016175e-08f)
#define GELU_LINEAR(T) PRECISE(T, 1.5957691669464111328125f, -4.53406805e-08f)
#define GELU_CUBIC(T) PRECISE(T, 0.0447149984538555145263671875f, 1.54614443e-09f)
#define SIGMOID(x) (1 / (1 + exp(-(x))))

#define real_negate(T, U) (-a)
#define real_abs(T, U) fabs(a)
#define real_sign(T, U) SIGN(T)
#define real_add(T, U) (a + b)
#define real_subtract(T, U) (a - b)
#define real_multiply(T, U) (a * b)
#define real_divide(T, U) (a / b)
// These keep the one fmod that they need in `modulus`.
#define REST(T) AS(T, modulus)
#define FLOOR_QUOTIENT(T) ((a - REST(T)) / b - (CROSSES(REST(T)) ? 1 : 0))
#define real_floor_divide(T, U) \
  (modulus = fmod(a, b),        \
   b == 0 ? a / b : FLOOR_QUOTIENT(T) == 0 ? copysign(AS(T, 0), a / b) : rint(FLOOR_QUOTIENT(T)))
#define real_remainder(T, U) (modulus = fmod(a, b), CROSSES(REST(T)) ? REST(T) + b : REST(T))
#define real_fmod(T, U) fmod(a, b)
#define real_minimum(T, U) (a < b || isnan(a) ? a : b)
#define real_maximum(T, U) (a > b || isnan(a) ? a : b)
#define real_power(T, U) pow(a, b)
#define real_round(T, U) rint(a)
#define real_rsqrt(T, U) rsqrt(a)
#define real_erfinv(T, U) inverse_erf(a)
#define real_sigmoid(T, U) SIGMOID(a)
#define real_silu(T, U) (a * SIGMOID(a))
// Neither form of GELU subtracts, so they stay accurate far below 0.
#define real_gelu(T, U) (a / 2 * erfc(a * -ROOT_HALF(T)))
#define real_gelu_tanh(T, U) (a * SIGMOID(GELU_LINEAR(T) * (a + GELU_CUBIC(T) * a * a * a)))

#if USES_ERFINV
// Winitzki's estimate, and Newton's method on whichever of erf and erfc has the digits.
DEVICE Real inverse_erf(Real y) {
  const Real size = fabs(y);
  if (!(size < 1)) return size == 1 ? y * INFINITY : NAN;
  const Real logarithm = log((1 - size) * (1 + size));
  const Real middle = 4.3307467f + logarithm / 2;
  Real x = size < 0.5f ? size : sqrt(sqrt(middle * middle - logarithm / 0.147f) - middle);
  for (int pass = 0; pass < 6; ++pass) {
    const Real missing = size < 0.5f ? size - erf(x) : erfc(x) - (1 - size);
    x += missing * exp(x * x) * 0.88622693f;
  }
  return copysign(x, y);
}
#endif

#define LOAD_INPUT(name) \
  const Packed name##_packed = load_packed(LINE(name, spot.place), 0, spot.count);
#define UNPACK_INPUT(name) const Chunk name = unpacked(name##_packed, name##_dtype);
#define DECLARE_OUTPUT(name) Chunk name;
#define STORE_OUTPUT(name) store_chunk(LINE(name, spot.place), 0, spot.count, name);
// An `index` node is a tensor without memory, whose offsets are its values.
#define INDEX_AT(name, lane) (p.name##_first + OFFSET(name, spot.place) + lane * STRIDE(name, 0))

KERNEL {
  const Spot spot = spot_of(THREAD_INDEX, p.extents, p.band, WIDTH);
  if (spot.count == 0) return;
  INPUTS(LOAD_INPUT)
  INPUTS(UNPACK_INPUT)
  OUTPUTS(DECLARE_OUTPUT)
  Real modulus;
  FOR_EACH_LANE(i) { NODES }
  OUTPUTS(STORE_OUTPUT)
}
