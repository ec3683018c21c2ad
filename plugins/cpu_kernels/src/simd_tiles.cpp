// The routines of TileMath.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd_tiles.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which includes this file again for each instruction set.
#include "simd_inl.hpp"

// Loops over a tile's registers have to vanish.
#define TENON_UNROLLED _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr bool has_32_registers = lanes == 16 || HWY_ARCH_ARM_A64;

// The first rows and columns of `p`, which then moves on to the next rows.
template <int Rows, int Vectors>
HWY_INLINE void product_tile(Product& p) {
  Vector totals[Rows][Vectors];
  const float* old = p.out;
  TENON_UNROLLED for (int r = 0; r < Rows; ++r, old += p.out_stride) {
    TENON_UNROLLED for (int v = 0; v < Vectors; ++v) {
      totals[r][v] = p.accumulate ? load(old + v * lanes) : splat(0);
    }
  }
  const float* a = p.a;
  const float* b = p.b;
  _Pragma("GCC unroll 2") for (Index k = p.depth; k > 0;
                               --k, a += p.a_column_stride, b += p.b_stride) {
    Vector right[Vectors];
    TENON_UNROLLED for (int v = 0; v < Vectors; ++v) right[v] = load(b + v * lanes);
    TENON_UNROLLED for (int r = 0; r < Rows; ++r) {
      const Vector left = splat(a[r * p.a_row_stride]);
      TENON_UNROLLED for (int v = 0; v < Vectors; ++v) {
        totals[r][v] = hn::MulAdd(left, right[v], totals[r][v]);
      }
    }
  }
  TENON_UNROLLED for (int r = 0; r < Rows; ++r, p.out += p.out_stride) {
    TENON_UNROLLED for (int v = 0; v < Vectors; ++v) store(totals[r][v], p.out + v * lanes);
  }
  p.a += Rows * p.a_row_stride;
  p.rows -= Rows;
}

template <int Vectors>
HWY_NOINLINE void product_strip(const Product& whole, Index column) {
  Product p = whole;
  p.b += column;
  p.out += column;
  while (p.rows >= 6) product_tile<6, Vectors>(p);
  if (p.rows >= 4) product_tile<4, Vectors>(p);
  if (p.rows >= 2) product_tile<2, Vectors>(p);
  if (p.rows >= 1) product_tile<1, Vectors>(p);
}

void product(const Product& p) {
  Index column = 0;
  if constexpr (has_32_registers) {
    for (; column + 4 * lanes <= p.columns; column += 4 * lanes) product_strip<4>(p, column);
  }
  for (; column + 2 * lanes <= p.columns; column += 2 * lanes) product_strip<2>(p, column);
  if constexpr (2 * lanes > lane_unit) {
    if (column < p.columns) product_strip<1>(p, column);
  }
}

constexpr int dot_columns = has_32_registers ? 4 : 3;

template <tenon_dtype Dtype, int Rows>
HWY_NOINLINE void dot_tile(const Dots& d, Index row, Index column) {
  constexpr Index size = hal::element_size(Dtype);
  const float* const a = d.a + row * d.a_stride;
  const std::byte* b[dot_columns];
  Vector totals[Rows][dot_columns];
  TENON_UNROLLED for (int c = 0; c < dot_columns; ++c) {
    // Past the last column, that one is computed again and dropped.
    b[c] = d.b + std::min(column + c, d.columns - 1) * d.b_stride * size;
    TENON_UNROLLED for (int r = 0; r < Rows; ++r) totals[r][c] = splat(0);
  }
  // The rows of b are too short for the hardware to see them coming, so fetch a later tile's.
  const std::byte* ahead =
      d.b + std::min(column + 2 * dot_columns, d.columns - 1) * d.b_stride * size;
  Index k = 0;
  for (; k + lanes <= d.depth; k += lanes, ahead += dot_columns * lanes * size) {
    TENON_UNROLLED for (Index line = 0; line < dot_columns * lanes * size; line += 64) {
      __builtin_prefetch(ahead + line);
    }
    Vector right[dot_columns];
    TENON_UNROLLED for (int c = 0; c < dot_columns; ++c) right[c] = widen_vector<Dtype>(b[c], k);
    TENON_UNROLLED for (int r = 0; r < Rows; ++r) {
      const Vector left = load(a + r * d.a_stride + k);
      TENON_UNROLLED for (int c = 0; c < dot_columns; ++c) {
        totals[r][c] = hn::MulAdd(left, right[c], totals[r][c]);
      }
    }
  }
  float sums[Rows][dot_columns];
  TENON_UNROLLED for (int r = 0; r < Rows; ++r) {
    TENON_UNROLLED for (int c = 0; c < dot_columns; ++c) sums[r][c] = sum_of(totals[r][c]);
  }
  const Index columns = std::min<Index>(dot_columns, d.columns - column);
  for (; k < d.depth; ++k) {
    for (Index c = 0; c < columns; ++c) {
      const float right = widen_one<Dtype>(d.b, (column + c) * d.b_stride + k);
      for (int r = 0; r < Rows; ++r) sums[r][c] += a[r * d.a_stride + k] * right;
    }
  }
  for (Index c = 0; c < columns; ++c) {
    for (int r = 0; r < Rows; ++r) d.out[(row + r) * d.out_stride + column + c] = sums[r][c];
  }
}

template <tenon_dtype Dtype>
void dots_of(const Dots& d) {
  for (Index column = 0; column < d.columns; column += dot_columns) {
    Index row = 0;
    for (; row + 4 <= d.rows; row += 4) dot_tile<Dtype, 4>(d, row, column);
    for (; row + 2 <= d.rows; row += 2) dot_tile<Dtype, 2>(d, row, column);
    if (row < d.rows) dot_tile<Dtype, 1>(d, row, column);
  }
}

void dots(const Dots& d) {
  if (d.b_dtype == TENON_F32) return dots_of<TENON_F32>(d);
  d.b_dtype == TENON_F16 ? dots_of<TENON_F16>(d) : dots_of<TENON_BF16>(d);
}

// log(exp(a) + exp(b)), by log(1 + u) = 2 atanh(u / (2 + u)).
HWY_INLINE Vector log_add(Vector a, Vector b) {
  const Vector u = quick_exp(hn::IfThenZeroElse(a == b, hn::Neg(hn::Abs(a - b))));
  const Vector s = hn::IfThenZeroElse(u < splat(1e-15F), u / (splat(2) + u));
  const Vector series =
      polynomial(s * s, 2.F, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9, 2.F / 11, 2.F / 13);
  return hn::MulAdd(s, series, hn::Max(a, b));
}

float ctc_step(const CtcStep& shared) {
  const CtcStep step = shared;  // which the stores cannot change
  Vector largest = splat(-infinity);
  // Two short loops, because the processor overlaps the turns of a short one.
  for (Index i = 0; i < step.width; i += lanes) {
    const Vector reached = log_add(load(step.blank + i), load(step.neighbour + i));
    const Vector next = reached + splat(step.blank_emission - step.shift);
    store(reached, step.reached_blank + i);
    store(next, step.next_blank + i);
    largest = hn::Max(largest, next);
  }
  for (Index i = 0; i < step.width; i += lanes) {
    // A label is entered from whatever reaches its blank; a repeated one from the blank alone.
    const Vector entry = hn::IfThenElse(load(step.repeats + i) == splat(0),
                                        load(step.reached_blank + i), load(step.blank + i));
    const Vector reached = log_add(load(step.label + i), entry);
    const Vector next = reached + (load(step.label_emission + i) - splat(step.shift));
    store(reached, step.reached_label + i);
    store(next, step.next_label + i);
    largest = hn::Max(largest, next);
  }
  return max_of(largest);
}

}  // namespace

const TileMath* tile_table() {
  static constexpr TileMath table{product, dots, ctc_step};
  return &table;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(tile_table);

const TileMath& tile_math() {
  static const TileMath* const table = HWY_DYNAMIC_DISPATCH(tile_table)();
  return *table;
}

}  // namespace tenon::cpu
#endif
