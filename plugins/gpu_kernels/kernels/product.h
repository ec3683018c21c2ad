// out[batch, m, n] = a[batch, m, k] b[batch, k, n] + bias[batch, m, n], in any dtypes and strides.

#define PRODUCT_PARAMETERS(TENSOR, NUMBER) \
  TENSOR(a)                                \
  TENSOR(b)                                \
  TENSOR(bias)                             \
  TENSOR(out)                              \
  NUMBER(Index, m)                         \
  NUMBER(Index, n)                         \
  NUMBER(Index, k)                         \
  NUMBER(Index, accumulates)

#if VALUE_DTYPE == I64
#define MULTIPLY_ADD(a, b, sum) plus(times(a, b), sum)
#else
#define MULTIPLY_ADD(a, b, sum) fma(a, b, sum)
#endif

DEVICE void finish(Value sum, Line bias, Line result, Index column, bool accumulates) {
  if (bias.dtype != 0) sum = plus(sum, get(bias, column));
  put(result, column, accumulates ? plus(sum, get(result, column)) : sum);
}

#define FINISH(sum, batch, row, column) \
  finish(sum, ROW2(bias, batch, row), ROW2(out, batch, row), column, p.accumulates != 0)
