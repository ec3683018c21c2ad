// Elements of any dtype, and their conversions. A dtype is always a constant by the time that a
// function is inlined, so the branches on it cost nothing.

// The ABI's tenon_dtype. An absent operand has dtype 0.
#define BOOL 1
#define U8 2
#define I8 3
#define U16 4
#define I16 5
#define U32 6
#define I32 7
#define U64 8
#define I64 9
#define F16 10
#define BF16 11
#define F32 12
#define F64 13

// An element's bits, with zeros above them, and a float that holds any float of this kernel.
#if USES_8_BYTES
#define Bits u64
#else
#define Bits u32
#endif
#if USES_F64
#define Real f64
#else
#define Real f32
#endif

DEVICE int size_of(int dtype) {
  if (dtype == F32 || dtype == I32 || dtype == U32) return 4;
  if (dtype == F16 || dtype == BF16 || dtype == I16 || dtype == U16) return 2;
  return dtype <= I8 ? 1 : 8;
}

DEVICE Bits low_bits(Bits bits, int dtype) {
  return bits & (~AS(Bits, 0) >> (8 * (size_of(USES_8_BYTES != 0 ? U64 : U32) - size_of(dtype))));
}

// Between bits and the types in which kernels work.
#define bool_of(bits) ((bits) != 0)
#define i32_of(bits) AS(i32, bits)
#define i64_of(bits) AS(i64, bits)
#define f32_of(bits) F32_OF_WORD(AS(u32, bits))
#define f64_of(bits) F64_OF_WORD(bits)
#define bool_bits(value) AS(Bits, (value) ? 1 : 0)
#define i32_bits(value) AS(Bits, AS(u32, value))
#define i64_bits(value) AS(Bits, value)
#define f32_bits(value) AS(Bits, WORD_OF_F32(AS(f32, value)))
#define f64_bits(value) WORD_OF_F64(AS(f64, value))

DEVICE bool is_signed(int dtype) {
  return dtype == I8 || dtype == I16 || dtype == I32 || dtype == I64;
}

DEVICE i64 integer_of(Bits bits, int dtype) {
  if (dtype == BOOL) return AS(i64, bits != 0 ? 1 : 0);
  const int spare = is_signed(dtype) ? 64 - 8 * size_of(dtype) : 0;
  return AS(i64, AS(u64, bits) << spare) >> spare;
}

DEVICE Real real_of(Bits bits, int dtype) {
#if USES_F64
  if (dtype == F64) return f64_of(bits);
#endif
  if (dtype == F16) return f16_widened(AS(u32, bits));
  return f32_of(dtype == BF16 ? bits << 16 : bits);
}

// To f16, bf16 or f32: to nearest, with ties to even.
DEVICE Bits rounded(f32 value, int dtype) {
  const u32 word = WORD_OF_F32(value);
  if (dtype == F32) return word;
  if (dtype == F16) return f16_rounded(value);
  return (isnan(value) ? word | 0x400000u : word + 0x7fffu + ((word >> 16) & 1u)) >> 16;
}

// To an integer: truncates and saturates, and NaN gives 0.
DEVICE u64 saturated(Real value, int dtype) {
  const u64 top_bit = AS(u64, 1) << (8 * size_of(dtype) - 1);
  const Real limit = AS(Real, top_bit);
  if (isnan(value)) return 0;
  if (is_signed(dtype)) {
    if (value >= limit) return top_bit - 1;
    return value <= -limit ? top_bit : AS(u64, AS(i64, value));
  }
  if (value >= 2 * limit) return ~AS(u64, 0);
  return value <= 0 ? AS(u64, 0) : AS(u64, value);
}

// As `copy` converts.
DEVICE Bits convert(Bits bits, int from, int to) {
  if (from == to) return bits;
  if (from < F16) {
    const i64 value = integer_of(bits, from);
    if (to == BOOL) return bool_bits(value != 0);
    if (to < F16) return low_bits(AS(Bits, value), to);
#if USES_F64
    if (to == F64) return from == U64 ? f64_bits(bits) : f64_bits(value);
#endif
    return rounded(from == U64 ? AS(f32, bits) : AS(f32, value), to);
  }
  const Real value = real_of(bits, from);
  if (to == BOOL) return bool_bits(value != 0);
  if (to < F16) return low_bits(AS(Bits, saturated(value, to)), to);
#if USES_F64
  if (to == F64) return f64_bits(value);
#endif
  return rounded(AS(f32, value), to);
}

// Value is the type in which this kernel computes. Its integers wrap.
#if VALUE_DTYPE == I64
#define Value i64
#define value_of i64_of
#define value_bits i64_bits
#define Wrapping u64
#define LARGEST AS(i64, ~AS(u64, 0) >> 1)
#define SMALLEST (-LARGEST - 1)
#define IS_NAN(value) false
#else
#if VALUE_DTYPE == F64
#define Value f64
#define value_of f64_of
#define value_bits f64_bits
#else
#define Value f32
#define value_of f32_of
#define value_bits f32_bits
#endif
#define Wrapping Value
#define LARGEST AS(Value, INFINITY)
#define SMALLEST (-LARGEST)
#define IS_NAN(value) isnan(value)
#endif

DEVICE Value plus(Value a, Value b) { return AS(Value, AS(Wrapping, a) + AS(Wrapping, b)); }
DEVICE Value times(Value a, Value b) { return AS(Value, AS(Wrapping, a) * AS(Wrapping, b)); }
// These two pass NaN on.
DEVICE Value smaller(Value a, Value b) { return a < b || IS_NAN(a) ? a : b; }
DEVICE Value larger(Value a, Value b) { return a > b || IS_NAN(a) ? a : b; }

// What to subtract before exp: the maximum, unless that would make -inf minus -inf.
DEVICE Value exp_shift(Value maximum) { return maximum == SMALLEST ? AS(Value, 0) : maximum; }
