// The vector routines of the products that oneDNN does not do, or not as fast. See simd.hpp.
#pragma once

#include "simd.hpp"

namespace tenon::cpu {

// out[r, c] = the dot product of row r of `a` and row c of `b`, which is read from memory once.
struct Dots {
  Index rows, depth, columns;
  const float* a;
  Index a_stride;
  const std::byte* b;
  tenon_dtype b_dtype;
  Index b_stride;
  float* out;
  Index out_stride;
};

// sums += a b, in f64, u64 or u32. Each is a block of `side` rows, `stride` apart. The rows and
// columns up to the next multiple of their unit are computed too, so they must have been written.
struct WideProduct {
  static constexpr Index side = 128, stride = side + 16, row_unit = 4;

  tenon_dtype dtype;
  Index rows, depth, columns;
  const void* a;
  const void* b;
  void* sums;
};

struct ProductMath {
  void (*dots)(const Dots& dots);
  void (*wide)(const WideProduct& product);
};
const ProductMath& product_math();

}  // namespace tenon::cpu
