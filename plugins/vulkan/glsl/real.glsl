// C's functions for the type T: see functions.glsl. Those that GLSL has too start with `c_`.

#define PI T(3.14159265358979323846LF)
#define LN2 T(0.69314718055994530942LF)
#define LOG2E T(1.44269504088896340736LF)
// The first has so few bits that its product with an exponent is exact.
#define LN2_HIGH T(0.693145751953125LF)
#define LN2_LOW T(1.42860682030941723212e-6LF)
#define SIGN_BIT (Word(1) << PER_TYPE(31, 63))
#define HUGE T(INFINITY)
#define NO_VALUE T(NAN)
#define HORNER(sum, table, x) \
  T sum = 0;                  \
  UNROLL for (int k = 0; k < table.length(); ++k) sum = sum * (x) + table[k]

bool is_negative(T x) { return (WORD_OF(x) & SIGN_BIT) != 0; }
T copysign(T x, T y) { return OF_WORD((WORD_OF(x) & ~SIGN_BIT) | (WORD_OF(y) & SIGN_BIT)); }

// Some drivers lose the sign of a zero in these, or round the ties of an f64 toward it.
T c_trunc(T x) { return copysign(trunc(x), x); }
T c_floor(T x) { return copysign(floor(x), x); }
T c_ceil(T x) { return copysign(ceil(x), x); }
T rint(T x) {
  const T whole = T(Word(1) << FRACTION_BITS);
  return abs(x) < whole ? copysign(abs(x) + whole - whole, x) : x;
}

// The leading half of its bits, so that products of such are exact.
T head_of(T x) { return OF_WORD(WORD_OF(x) & (~Word(0) << FRACTION_BITS / 2 + 1)); }

// x 2^n
T scaled(T x, int n) {
  const int whole = clamp(n, 2 - 2 * BIAS, 2 * BIAS), first = whole >> 1;
  return x * OF_WORD(Word(first + BIAS) << FRACTION_BITS) *
         OF_WORD(Word(whole - first + BIAS) << FRACTION_BITS);
}

// The whole number that is |x| / 2^exponent.
u64 digits_of(T x, out int exponent) {
  const Word one = Word(1) << FRACTION_BITS, word = WORD_OF(x) & ~SIGN_BIT;
  exponent = max(int(word >> FRACTION_BITS), 1) - BIAS - FRACTION_BITS;
  return word < one ? word : (word & (one - 1)) | one;
}

T fmod(T x, T y) {
  if (isnan(x) || isnan(y) || isinf(x) || y == 0) return NO_VALUE;
  if (abs(x) < abs(y)) return x;
  int x_exponent, y_exponent;
  const u64 divisor = digits_of(y, y_exponent);
  u64 rest = digits_of(x, x_exponent) % divisor;
  for (int gap = x_exponent - y_exponent; gap > 0; gap -= 63 - FRACTION_BITS) {
    rest = (rest << min(gap, 63 - FRACTION_BITS)) % divisor;
  }
  return copysign(scaled(T(rest), y_exponent), x);
}

T hypot(T x, T y) {
  const T large = max(abs(x), abs(y)), ratio = min(abs(x), abs(y)) / large;
  if (isinf(x) || isinf(y)) return HUGE;
  return isnan(x) || isnan(y) ? NO_VALUE : large == 0 ? large : large * sqrt(1 + ratio * ratio);
}

// Exponentials.

// For |r| up to about ln(2) / 2, like the next.
T small_expm1(T r) {
  T sum = 0;
  UNROLL for (int k = PER_TYPE(7, 14); k > 0; --k) sum = r * (1 / T(k)) * (1 + sum);
  return sum;
}

T small_exp(T r) { return PER_TYPE(exp2(r * LOG2E), 1 + small_expm1(r)); }

// x - n ln(2)
T less_octaves(T x, out int n) {
  const T near = clamp(x, T(-BIAS), T(BIAS)), whole = roundEven(near * LOG2E);
  n = int(whole);
  return isnan(x) ? x : near - whole * LN2_HIGH - whole * LN2_LOW;
}

T scaled_exp(T x, int more) {
  int n;
  const T r = less_octaves(x, n);
  return isnan(x) ? x : scaled(small_exp(r), n + more);
}

T c_exp(T x) { return scaled_exp(x, 0); }

T c_exp2(T x) {
  const T near = clamp(x, T(-2 * BIAS), T(2 * BIAS)), whole = roundEven(near);
  return isnan(x) ? x : scaled(small_exp((near - whole) * LN2), int(whole));
}

T expm1(T x) {
  int n;
  const T small = small_expm1(less_octaves(x, n));
  return n == 0 ? small : scaled(1 + small, n) - 1;
}

T c_cosh(T x) {
  const T half_exp = scaled_exp(abs(x), -1);
  return half_exp + 0.25 / half_exp;
}

T c_sinh(T x) {
  const T rise = expm1(abs(x));
  return copysign(abs(x) > 30 ? scaled_exp(abs(x), -1) : (rise + rise / (rise + 1)) / 2, x);
}

T c_tanh(T x) {
  const T fall = expm1(-2 * abs(x));
  return copysign(-fall / (fall + 2), x);
}

// Logarithms.

// For a positive, finite x: x / 2^exponent, which lies within a factor of sqrt(2) of 1.
T mantissa_of(T x, out int exponent) {
  const bool is_tiny = (WORD_OF(x) >> FRACTION_BITS) == 0;
  const Word least = WORD_OF(T(0.70710678118654752LF)), one = Word(1) << FRACTION_BITS;
  const Word word = WORD_OF(is_tiny ? x * T(one) : x) + (WORD_OF(T(1)) - least);
  exponent = int(word >> FRACTION_BITS) - BIAS - (is_tiny ? FRACTION_BITS : 0);
  return OF_WORD((word & (one - 1)) + least);
}

// The sum of z^k / (2 k + 1), for |z| up to 0.04.
T odd_series(T z) {
  T sum = 0;
  UNROLL for (int k = PER_TYPE(5, 11); k >= 0; --k) sum = sum * z + 1 / T(2 * k + 1);
  return sum;
}

T small_log(T mantissa) {
  const T s = (mantissa - 1) / (mantissa + 1);
  return 2 * s * odd_series(s * s);
}

// The logarithm in a base where that of 2 is `of_two`, and that of e is `of_e`.
T log_in(T x, T of_two, T of_e) {
  int exponent;
  const T small = small_log(mantissa_of(x, exponent));
  if (x > 0 && x < HUGE) return T(exponent) * of_two + small * of_e;
  return x == 0 ? -HUGE : x < 0 ? NO_VALUE : x;
}

T c_log(T x) { return log_in(x, LN2, T(1)); }
T c_log2(T x) { return log_in(x, T(1), LOG2E); }
T log10(T x) { return log_in(x, T(0.30102999566398119521LF), T(0.43429448190325182765LF)); }

// The factor makes up for the rounding of the sum.
T log1p(T x) {
  const T sum = 1 + x;
  return sum == 1 ? x : c_log(sum) * (abs(x) < 1e6 ? x / (sum - 1) : T(1));
}

T c_asinh(T x) {
  const T size = abs(x);
  const bool is_far = size > 1e9;
  const T rise = is_far ? size : size + size * size / (1 + sqrt(1 + size * size));
  return copysign(log1p(is_far ? rise - 1 : rise) + (is_far ? LN2 : T(0)), x);
}

T c_acosh(T x) {
  const bool is_far = x > 1e9;
  const T rise = x - 1 + (is_far ? T(0) : sqrt((x - 1) * (x + 1)));
  return x < 1 ? NO_VALUE : log1p(rise) + (is_far ? LN2 : T(0));
}

T c_atanh(T x) { return abs(x) > 1 ? NO_VALUE : copysign(log1p(2 * abs(x) / (1 - abs(x))) / 2, x); }

// For a positive, finite x. Small whole powers are exact where they can be.
T plain_power(T x, T y) {
  int exponent;
  const T mantissa = mantissa_of(x, exponent);
  if (y == trunc(y) && abs(y) < 32) {
    T result = 1, square = mantissa;
    UNROLL for (int bit = 1; bit < 32; bit *= 2) {
      if ((int(abs(y)) & bit) != 0) result *= square;
      square *= square;
    }
    return scaled(y < 0 ? 1 / result : result, exponent * int(y));
  }
  const T head = head_of(y) * T(exponent);
  const T tail = (y - head_of(y)) * T(exponent) + y * (small_log(mantissa) * LOG2E);
  const T whole = roundEven(head + tail);
  if (!(abs(whole) < 2 * BIAS)) return (x < 1) == (y < 0) ? HUGE : T(0);
  return scaled(small_exp((head - whole + tail) * LN2), int(whole));
}

T c_pow(T x, T y) {
  if (y == 0 || x == 1) return T(1);
  if (isnan(x) || isnan(y) || (x < 0 && !isinf(x) && y != trunc(y))) return NO_VALUE;
  const T size = abs(x);
  const T result = size == 1                                ? size
                   : size != 0 && !isinf(size) && !isinf(y) ? plain_power(size, y)
                   : (size < 1) == (y < 0)                  ? HUGE
                                                            : T(0);
  return y == trunc(y) && y / 2 != trunc(y / 2) ? copysign(result, x) : result;
}

// Angles.

// |x| less a whole number of right angles, by Payne and Hanek's method, so for any x.
T less_right_angles(T x, out uint count) {
  count = 0;
  if (abs(x) < 0.785) return abs(x);
  int exponent;
  const u64 digits = digits_of(x, exponent);
  const int first = (exponent + 62) / 32, shift = (exponent + 62) % 32;
  u64 words[PER_TYPE(3, 6)];
  UNROLL for (int k = 0; k < words.length(); ++k) {
    const u64 pair = u64(PER_TYPE(TURN_32, TURN_64)[first + k]) << 32 |
                     PER_TYPE(TURN_32, TURN_64)[first + k + 1];
    words[k] = pair << shift >> 32;
  }
  // In units of 2^-62 right angles, and then of 2^-126.
  u64 high = digits * (words[0] << 32 | words[1]), low = 0;
#if FRACTION_BITS == 23
  high += digits * words[2] >> 32;
#else
  const u64 carried = high_product(digits, words[4] << 32 | words[5]);
  low = digits * (words[2] << 32 | words[3]) + carried;
  high += high_product(digits, words[2] << 32 | words[3]) + (low < carried ? 1 : 0);
#endif
  count = uint(high + (1ul << 61) >> 62);
  const T rest = T(i64(high - (u64(count) << 62))) + T(low) / T(18446744073709551616.0LF);
  return isinf(x) || isnan(x) ? NO_VALUE : rest * (PI / T(9223372036854775808.0LF));
}

// The sine of r plus that many right angles, for |r| up to about pi / 4.
T sine_past(T r, uint count) {
  const bool is_cosine = (count & 1) != 0;
  T sum = 1;
  UNROLL for (int k = PER_TYPE(5, 9); k > 0; --k) {
    sum = 1 - sum * r * r * (is_cosine ? 1 / T(2 * k * (2 * k - 1)) : 1 / T(2 * k * (2 * k + 1)));
  }
  return (is_cosine ? sum : sum * r) * ((count & 2) != 0 ? -1 : 1);
}

T c_sin(T x) {
  uint count;
  const T r = less_right_angles(x, count);
  return sine_past(r, count + (is_negative(x) ? 2 : 0));
}

T c_cos(T x) {
  uint count;
  const T r = less_right_angles(x, count);
  return sine_past(r, count + 1);
}

T c_tan(T x) {
  uint count;
  const T r = less_right_angles(x, count);
  return sine_past(r, count + (is_negative(x) ? 2 : 0)) / sine_past(r, count + 1);
}

// The angle is halved twice, which brings it within reach of the series.
T atan2(T y, T x) {
  if (isnan(x) || isnan(y)) return NO_VALUE;
  const T large = max(abs(x), abs(y)), small = min(abs(x), abs(y));
  const T slope = large == 0 ? large : isinf(small) ? T(1) : small / large;
  const T once = slope / (1 + sqrt(1 + slope * slope)), twice = once / (1 + sqrt(1 + once * once));
  T angle = slope < 1e-9 ? slope : 4 * twice * odd_series(-twice * twice);
  if (abs(y) > abs(x)) angle = PI / 2 - angle;
  return copysign(is_negative(x) ? PI - angle : angle, y);
}

T c_atan(T x) { return atan2(x, T(1)); }
T other_side(T x) { return abs(x) > 1 ? NO_VALUE : sqrt((1 - x) * (1 + x)); }
T c_asin(T x) { return atan2(x, other_side(x)); }
T c_acos(T x) { return atan2(other_side(x), x); }

// The error function, and the gamma function.

T erfc(T x) {
  const T size = min(abs(x), T(30)), head = head_of(size);
  HORNER(fitted, PER_TYPE(ERFC_32, ERFC_64), (size - 4) / (size + 4));
  const T tail = c_exp(-head * head) * (small_exp((head - size) * (head + size)) * fitted / (1 + 2 * size));
  return isnan(x) ? x : x == 0 ? T(1) : x < 0 ? 2 - tail : tail;
}

T erf(T x) {
  T sum = 0;
  UNROLL for (int k = PER_TYPE(6, 13); k >= 0; --k) {
    sum = 1 / T(2 * k + 1) - sum * x * x * (1 / T(k + 1));
  }
  return abs(x) < 0.5 ? T(1.12837916709551257390LF) * x * sum : copysign(1 - erfc(abs(x)), x);
}

// Below 12, the recurrence leads to the fit around 2. From there on, Stirling's series does.
T positive_lgamma(T x) {
  const T whole = roundEven(min(x, T(12))), z = x - whole;
  T product = x >= 12 ? x : whole == 0 ? z * (z + 1) : whole == 1 ? x : T(1);
  UNROLL for (int k = 2; k < 12; ++k) product *= x < 12 && k < whole ? z + k : T(1);
  const T logarithm = c_log(product);
  if (x < 12) {
    HORNER(fitted, PER_TYPE(LGAMMA_32, LGAMMA_64), z);
    return z * fitted + (whole < 2 ? -logarithm : logarithm);
  }
  const T w = 1 / (x * x);
  const T series = 1 / T(12) - w * (1 / T(360) - w * (1 / T(1260) - w * (1 / T(1680) -
                   w * (1 / T(1188) - w * (691 / T(360360))))));
  return (x - 0.5) * (logarithm - 1) + T(0.41893853320467274178LF) + series / x;
}

T lgamma(T x) {
  if (isinf(x) || isnan(x)) return abs(x);
  const T mirrored = positive_lgamma(abs(x)), off = abs(x - roundEven(x));
  if (x >= 0) return mirrored;
  const T sine = off > 0.25 ? sine_past(PI * (0.5 - off), 1) : sine_past(PI * off, 0);
  return -(c_log(sine / PI) + c_log(-x)) - mirrored;
}

#undef PI
#undef HUGE
