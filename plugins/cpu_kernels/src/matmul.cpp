#include "matmul.hpp"

#include "onednn_matmul.hpp"
#include "operators.hpp"
#include "simd_products.hpp"
#include "tenon/hal/operators/matmul.hpp"

namespace tenon::cpu {
namespace {

// Up to here, reading b once as it lies is faster than oneDNN, which first packs it.
constexpr Index few_rows = 32;
constexpr Index fewest_bf16_rows = 8;

// The sides of the panels in which operands are converted to f32.
constexpr Index panel_rows = 1024;
constexpr Index panel_columns = 512;
constexpr Index panel_depth = 384;

bool is_narrow(tenon_dtype dtype) { return hal::contains(hal::dtypes::floats, dtype); }

bool suits_dots(const Multiplication& m) { return m.a.rows <= few_rows && m.b.row_stride == 1; }

// The processor's bf16 products are exact, and it sums them in f32.
bool suits_bf16(const Multiplication& m) {
  return m.b.dtype == TENON_BF16 && (m.a.dtype == TENON_BF16 || m.may_round_a) &&
         m.a.rows >= fewest_bf16_rows && has_bf16_products();
}

Matrix copy_by_columns(const Matrix& matrix, Scratch& scratch) {
  float* const buffer = scratch.take(matrix.rows * matrix.columns);
  return read_into(matrix.transposed(), buffer, matrix.rows).transposed();
}

// An odd number of cache lines apart, rows do not compete for the same sets of the cache.
Index spread_stride(Index columns) { return round_up(columns, lane_unit) | lane_unit; }

// In the same order, by rows or by columns.
Matrix copy_as(const Matrix& matrix, tenon_dtype dtype, Scratch& scratch) {
  const bool turned = matrix.row_stride == 1;
  const Matrix source = turned ? matrix.transposed() : matrix;
  const Index stride = source.columns < 64 ? source.columns : spread_stride(source.columns);
  Matrix copy =
      plain_matrix(scratch.take(source.rows * stride), source.rows, source.columns, stride);
  copy.dtype = dtype;
  if (dtype == TENON_F32) {
    read_into(source, copy.floats(), stride);
  } else {
    for (Index r = 0; r < copy.rows; ++r) copy_row(source.row(r), copy.row(r), copy.columns);
  }
  return turned ? copy.transposed() : copy;
}

// How a product goes to oneDNN: in which dtype, and which operands as they lie.
struct Route {
  tenon_dtype dtype;
  bool a_ready, b_ready;

  Route(const Multiplication& m, tenon_dtype type) : dtype(type) {
    // Unless the result is large, oneDNN reads f32 operands in place, and at half the speed if each
    // step along the depth falls into the same few sets of the cache.
    const Index rows = m.out.rows, columns = m.out.columns;
    const bool in_place = dtype == TENON_F32 && rows * columns < 264 * (rows + columns);
    const auto crowds = [&](Index depth_stride, Index uses) {
      return in_place && depth_stride % 128 == 0 && m.a.columns >= 64 && uses >= 64;
    };
    a_ready = suits_onednn(m.a, dtype) && !crowds(m.a.column_stride, columns);
    b_ready = suits_onednn(m.b, dtype) && !crowds(m.b.row_stride, rows);
  }

  bool multiply(const Matrix& a, const Matrix& b, const Matrix& out, bool accumulate) const {
    Scratch scratch;
    const Matrix left = a_ready ? a : copy_as(a, dtype, scratch);
    return onednn_matmul(left, b_ready ? b : copy_as(b, dtype, scratch), out, accumulate);
  }
};

void add_bias(const Matrix& out, const Row& bias) {
  if (bias.data == nullptr) return;
  Scratch scratch;
  const float* const values = read(bias, out.columns, scratch);
  for (Index r = 0; r < out.rows; ++r) {
    row_math().add(out.row(r).as(), values, out.row(r).as(), out.columns);
  }
}

void multiply_by_dots(const Multiplication& whole) {
  const Index rows = whole.a.rows, depth = whole.a.columns;
  const Index width = std::min(whole.out.columns, 384 * divide_up(few_rows, rows));
  Scratch scratch;
  const Index a_stride = spread_stride(depth);
  const Matrix a = read_into(whole.a, scratch.take(rows * a_stride), a_stride);
  float* const results = scratch.take(rows * width);
  float* const old = scratch.take(width);
  for (Index first = 0; first < whole.out.columns; first += width) {
    const Multiplication part = whole.column_range(first, width);
    const Index columns = part.out.columns;
    product_math().dots({rows, depth, columns, a.floats(), a_stride, part.b.data, part.b.dtype,
                         part.b.column_stride, results, width});
    const Matrix values = plain_matrix(results, rows, columns, width);
    add_bias(values, part.bias);
    for (Index r = 0; whole.accumulate && r < rows; ++r) {
      float* const row = values.row(r).as();
      row_math().add(row, read(part.out.row(r), columns, old), row, columns);
    }
    write(values, part.out);
  }
}

void multiply_in(tenon_dtype dtype, const Multiplication& m);

void multiply_panel(const Multiplication& m, Index depth_step, const Route& route) {
  Scratch scratch;
  Matrix out = m.out;
  if (!out.plain()) {
    out = plain_matrix(scratch.take(out.rows * out.columns), out.rows, out.columns, out.columns);
    if (m.accumulate) read_into(m.out, out.floats(), out.columns);
  }
  for (Index r = 0; m.a.columns == 0 && !m.accumulate && r < out.rows; ++r) {
    write_all(0, out.row(r), out.columns);
  }
  for (Index k = 0; k < m.a.columns; k += depth_step) {
    const Matrix a = m.a.column_range(k, depth_step), b = m.b.row_range(k, depth_step);
    const bool adds = m.accumulate || k > 0;
    if (route.multiply(a, b, out, adds)) continue;
    if (route.dtype == TENON_BF16) {
      multiply_in(TENON_F32, {a, b, out, {}, adds});
    } else {
      Scratch panels;
      multiply_by_dots({a, copy_by_columns(b, panels), out, {}, adds});
    }
  }
  add_bias(out, m.bias);
  if (!m.out.plain()) write(out, m.out);
}

// The size of the fewest equal steps of at most `limit` that cover `count`.
Index even_step(Index count, Index limit) {
  return count <= limit ? count : round_up(divide_up(count, divide_up(count, limit)), lane_unit);
}

void multiply_in(tenon_dtype dtype, const Multiplication& m) {
  if (dtype == TENON_F32 && suits_dots(m)) return multiply_by_dots(m);
  const Route route(m, dtype);
  const bool a_ready = route.a_ready, b_ready = route.b_ready, out_ready = m.out.plain();
  const Index rows = a_ready && out_ready ? m.out.rows : even_step(m.out.rows, panel_rows);
  const Index columns =
      b_ready && out_ready ? m.out.columns : even_step(m.out.columns, panel_columns);
  const Index depth = a_ready && b_ready ? m.a.columns : even_step(m.a.columns, panel_depth);
  for (Index r = 0; r < m.out.rows; r += rows) {
    for (Index c = 0; c < m.out.columns; c += columns) {
      multiply_panel(m.row_range(r, rows).column_range(c, columns), depth, route);
    }
  }
}

// In elements of a simple pass: a vector of products costs about one, and b has to be read.
Index work_of(Index rows, Index depth, Index columns) {
  return (rows + 4) * (depth + 8) * columns / 16;
}

// Into how many bands of rows to cut `tiles` tiles, so that the least is packed twice.
int row_bands(const Multiplication& m, int tiles) {
  if (suits_dots(m)) return 1;
  const auto edge = [&](int bands) { return m.out.rows / bands + m.out.columns / (tiles / bands); };
  int best = 1;
  for (int bands = 2; bands <= tiles; ++bands) {
    if (tiles % bands == 0 && edge(bands) < edge(best)) best = bands;
  }
  return best;
}

Matrix matrix_of(const Operand& operand, Index batch, bool transpose) {
  const Matrix matrix{operand.address(batch), operand.dtype,      operand.shape[1],
                      operand.shape[2],       operand.strides[1], operand.strides[2]};
  return transpose ? matrix.transposed() : matrix;
}

void run(const Arguments& arguments, bool may_round_a) {
  const Operand &a = arguments.operands[0], &b = arguments.operands[1],
                &bias = arguments.operands[2], &out = arguments.operands[3];
  const Index batches = out.shape[0], rows = out.shape[1], columns = out.shape[2];
  if (batches == 0) return;
  const Row biases = bias ? bias.row() : Row{};
  const auto of_batch = [&](Index batch) {
    return Multiplication{matrix_of(a, batch, arguments.attributes[0] != 0),
                          matrix_of(b, batch, arguments.attributes[1] != 0),
                          matrix_of(out, batch, false),
                          biases,
                          arguments.attributes[2] != 0,
                          may_round_a};
  };
  const Multiplication first = of_batch(0);
  const int threads =
      parts_for(batches * work_of(rows, first.a.columns, columns), batches * rows * columns);
  // Each product is cut into tiles, unless there are enough products to keep the threads even.
  const int tiles = batches % threads == 0 || batches >= 8 * threads ? 1 : threads;
  const int bands = row_bands(first, tiles), strips = tiles / bands;
  run_parts(threads, [&](int part, int parts) {
    const auto [begin, end] = share(batches * tiles, part, parts);
    for (Index item = begin; item < end; ++item) {
      const auto tile = static_cast<int>(item % tiles);
      const auto [top, bottom] = share(rows, tile / strips, bands);
      const auto [left, right] = share(columns, tile % strips, strips, lane_unit);
      (is_narrow(out.dtype) ? multiply : multiply_wide)(
          of_batch(item / tiles).row_range(top, bottom - top).column_range(left, right - left));
    }
  });
}

}  // namespace

void multiply(const Multiplication& m) {
  if (m.out.rows > 0 && m.out.columns > 0) multiply_in(suits_bf16(m) ? TENON_BF16 : TENON_F32, m);
}

std::shared_ptr<const void> prepare_matmul(const tenon_signature& signature,
                                           std::span<const Index>) {
  if (is_narrow(signature.operands[0]->dtype)) prepare_onednn_matmul();
  return nullptr;
}

void matmul(const Arguments& arguments) { run(arguments, false); }

void matmul_v2(const Arguments& arguments) {
  run(arguments, (arguments.attributes[3] & hal::operators::to_weights) != 0);
}

}  // namespace tenon::cpu
