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
#pragma GCC unroll 4
        for (Index r = 0; r < height; ++r) {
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

void dots(const Dots& d) { tile_math().dots(d); }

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
