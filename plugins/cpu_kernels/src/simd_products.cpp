// The routines of ProductMath.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd_products.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which includes this file again for each instruction set.
#include "simd_inl.hpp"
#include "simd_products.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// Takes the columns from `first`, `gap` apart. Each sum has one order, whatever the tile's size.
template <tenon_dtype Dtype, int Rows, int Columns>
HWY_NOINLINE void dot_tile(const Dots& d, Index row, Index first, Index gap) {
  constexpr Index size = hal::element_size(Dtype);
  constexpr Index bytes_ahead = 768;
  const float* const a = d.a + row * d.a_stride;
  const std::byte* b[Columns];
  Vector totals[Rows][Columns];
  TENON_UNROLLED for (int c = 0; c < Columns; ++c) {
    // Past the last column, that one is computed again and dropped.
    b[c] = d.b + std::min(first + c * gap, d.columns - 1) * d.b_stride * size;
    TENON_UNROLLED for (int r = 0; r < Rows; ++r) totals[r][c] = splat(0);
  }
  const auto add_products = [&](Index k) HWY_ATTR {
    Vector right[Columns];
    TENON_UNROLLED for (int c = 0; c < Columns; ++c) right[c] = widen_vector<Dtype>(b[c], k);
    TENON_UNROLLED for (int r = 0; r < Rows; ++r) {
      const Vector left = load(a + r * d.a_stride + k);
      TENON_UNROLLED for (int c = 0; c < Columns; ++c) {
        totals[r][c] = hn::MulAdd(left, right[c], totals[r][c]);
      }
    }
  };
  Index k = 0;
  for (; k + 2 * lanes <= d.depth; k += 2 * lanes) {
    TENON_UNROLLED for (int c = 0; c < Columns; ++c)
        __builtin_prefetch(b[c] + k * size + bytes_ahead);
    add_products(k);
    add_products(k + lanes);
  }
  if (k + lanes <= d.depth) add_products(std::exchange(k, k + lanes));
  float sums[Columns][Rows];
  TENON_UNROLLED for (int c = 0; c < Columns; ++c) {
    TENON_UNROLLED for (int r = 0; r < Rows; ++r) sums[c][r] = sum_of(totals[r][c]);
  }
  for (Index c = 0, column = first; c < Columns && column < d.columns; ++c, column += gap) {
    for (Index rest = k; rest < d.depth; ++rest) {
      const float right = widen_one<Dtype>(d.b, column * d.b_stride + rest);
      for (int r = 0; r < Rows; ++r) sums[c][r] += a[r * d.a_stride + rest] * right;
    }
    for (int r = 0; r < Rows; ++r) d.out[(row + r) * d.out_stride + column] = sums[c][r];
  }
}

// A tile's columns are far apart, so that each walks through a stretch of b of its own. A core
// fetches several such streams much faster than one.
template <tenon_dtype Dtype>
void dots_of(const Dots& d) {
  constexpr int alone = 6, together = has_32_registers ? 4 : 3;
  const Index gap = divide_up(d.columns, d.rows == 1 ? alone : together);
  for (Index first = 0; first < gap; ++first) {
    if (d.rows == 1) {
      dot_tile<Dtype, 1, alone>(d, 0, first, gap);
      continue;
    }
    Index row = 0;
    for (; row + 4 <= d.rows; row += 4) dot_tile<Dtype, 4, together>(d, row, first, gap);
    for (; row + 2 <= d.rows; row += 2) dot_tile<Dtype, 2, together>(d, row, first, gap);
    if (row < d.rows) dot_tile<Dtype, 1, together>(d, row, first, gap);
  }
}

void dots(const Dots& d) {
  if (d.b_dtype == TENON_F32) return dots_of<TENON_F32>(d);
  d.b_dtype == TENON_F16 ? dots_of<TENON_F16>(d) : dots_of<TENON_BF16>(d);
}

// Plain loops, which the compiler turns into vectors: Highway 1.0 cannot multiply 64-bit integers.
template <typename T>
void wide_of(const WideProduct& p) {
  constexpr Index stride = WideProduct::stride, height = WideProduct::row_unit,
                  width = 64 / sizeof(T);
  for (Index column = 0; column < p.columns; column += width) {
    const T* const b = static_cast<const T*>(p.b) + column;
    for (Index row = 0; row < p.rows; row += height) {
      const T* const a = static_cast<const T*>(p.a) + row * stride;
      T* const sums = static_cast<T*>(p.sums) + row * stride + column;
      T totals[height][width];
      for (Index r = 0; r < height; ++r) std::copy_n(sums + r * stride, width, totals[r]);
      for (Index k = 0; k < p.depth; ++k) {
        TENON_UNROLLED for (Index r = 0; r < height; ++r) {
#pragma omp simd
          for (Index c = 0; c < width; ++c) totals[r][c] += a[r * stride + k] * b[k * stride + c];
        }
      }
      for (Index r = 0; r < height; ++r) std::copy_n(totals[r], width, sums + r * stride);
    }
  }
}

void wide(const WideProduct& p) {
  if (p.dtype == TENON_F64) return wide_of<double>(p);
  p.dtype == TENON_U64 ? wide_of<std::uint64_t>(p) : wide_of<std::uint32_t>(p);
}

}  // namespace

const ProductMath* product_table() {
  static constexpr ProductMath table{dots, wide};
  return &table;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(product_table);

const ProductMath& product_math() {
  static const ProductMath* const table = HWY_DYNAMIC_DISPATCH(product_table)();
  return *table;
}

}  // namespace tenon::cpu
#endif
