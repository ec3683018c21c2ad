// Products in f64 and in integers, for which oneDNN has no primitive.
#include "matmul.hpp"
#include "simd_products.hpp"

namespace tenon::cpu {

void multiply_wide(const Multiplication& m) {
  // An integer's low bits depend on no higher ones, and unsigned sums wrap.
  const tenon_dtype integer = hal::element_size(m.out.dtype) == 8 ? TENON_U64 : TENON_U32;
  const tenon_dtype dtype = m.out.dtype == TENON_F64 ? TENON_F64 : integer;
  constexpr Index side = WideProduct::side, stride = WideProduct::stride;
  const Index size = hal::element_size(dtype);
  Scratch scratch;
  const auto block = [&] {
    return Matrix{scratch.take<std::byte>(side * stride * size), dtype, side, side, stride, 1};
  };
  const Matrix a = block(), b = block(), sums = block();
  const auto copy = [](const Matrix& source, const Matrix& target, Index rows, Index columns) {
    for (Index r = 0; r < rows; ++r) copy_row(source.row(r), target.row(r), columns);
  };
  const auto clear = [&](const Matrix& target, Index rows) {
    std::fill_n(target.data, std::min(round_up(rows, WideProduct::row_unit), side) * stride * size,
                std::byte{});
  };
  clear(a, m.out.rows);
  clear(b, std::max<Index>(m.a.columns, 1));
  double real_one = 1;
  std::uint8_t integer_one = 1;
  const Matrix ones =
      dtype == TENON_F64
          ? Matrix{reinterpret_cast<std::byte*>(&real_one), dtype, side, 1, 0, 1}
          : Matrix{reinterpret_cast<std::byte*>(&integer_one), TENON_U8, side, 1, 0, 1};

  for (Index top = 0; top < m.out.rows; top += side) {
    for (Index left = 0; left < m.out.columns; left += side) {
      const Multiplication part = m.row_range(top, side).column_range(left, side);
      const Index rows = part.out.rows, columns = part.out.columns;
      const auto add_product = [&](const Matrix& first, const Matrix& second) {
        copy(first, a, rows, second.rows);
        copy(second, b, second.rows, columns);
        product_math().wide({dtype, rows, second.rows, columns, a.data, b.data, sums.data});
      };
      clear(sums, rows);
      if (m.accumulate) copy(part.out, sums, rows, columns);
      for (Index k = 0; k < m.a.columns; k += side) {
        add_product(part.a.column_range(k, side), part.b.row_range(k, side));
      }
      if (const Row bias = part.bias; bias.data != nullptr) {
        add_product(ones, {bias.data, bias.dtype, 1, columns, 0, bias.stride});
      }
      copy(sums, part.out, rows, columns);
    }
  }
}

}  // namespace tenon::cpu
