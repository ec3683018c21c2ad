// Casts to or from bool, integers and f64.

// Holds any float that the device may be given, exactly.
#ifdef TENON_F64_ARITHMETIC
typedef double Real;
#else
typedef float Real;
#endif

DEVICE bool is_signed(int dtype) {
  return dtype == I8 || dtype == I16 || dtype == I32 || dtype == I64;
}

// Widens to 64 bits, with the sign if there is one.
DEVICE u64 load_integer(Memory memory, int dtype, i64 index) {
  const u64 bits = load_bits(memory, dtype, index);
  const u64 sign = is_signed(dtype) ? (u64)1 << (8 * size_of(dtype) - 1) : 0;
  return (bits ^ sign) - sign;
}

// Truncates and saturates; NaN gives 0.
DEVICE u64 to_integer(Real value, int dtype) {
  const u64 top_bit = (u64)1 << (8 * size_of(dtype) - 1);
  const Real limit = (Real)top_bit;
  if (isnan(value)) return 0;
  if (is_signed(dtype)) {
    if (value >= limit) return top_bit - 1;
    return value <= -limit ? top_bit : (u64)(i64)value;
  }
  if (value >= 2 * limit) return ~(u64)0;
  return value <= 0 ? 0 : (u64)value;
}

KERNEL(cast)(Memory x, Memory out, Walk walk) {
  const int from = walk.dtype[0];
  const int to = walk.dtype[1];
  FOR_EACH_ELEMENT(i, walk.count) {
    const Place place = locate(&walk, i);
    if (from < F16) {
      const u64 value = load_integer(x, from, place.in[0]);
      if (to < F16) {
        store_bits(out, to, place.in[1], to == BOOL ? (u64)(value != 0) : value);
      } else if (to == F64) {
        ((GLOBAL Real*)out)[place.in[1]] = from == U64 ? (Real)value : (Real)(i64)value;
      } else {
        store_float(out, to, place.in[1], from == U64 ? (float)value : (float)(i64)value);
      }
    } else {
      const Real value =
          from == F64 ? ((GLOBAL Real*)x)[place.in[0]] : (Real)load_float(x, from, place.in[0]);
      if (to < F16) {
        store_bits(out, to, place.in[1], to == BOOL ? (u64)(value != 0) : to_integer(value, to));
      } else if (to == F64) {
        ((GLOBAL Real*)out)[place.in[1]] = value;
      } else {
        store_float(out, to, place.in[1], (float)value);
      }
    }
  }
}
