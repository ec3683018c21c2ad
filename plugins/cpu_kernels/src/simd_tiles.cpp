// The routines of TileMath.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd_tiles.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which includes this file again for each instruction set.
#include "simd_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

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
  static constexpr TileMath table{product, ctc_step};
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
