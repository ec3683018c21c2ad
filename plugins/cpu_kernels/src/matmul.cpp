// Matrix products, and the convolution that is made of them.
#include "operators.hpp"
#include "sgemm.hpp"

namespace tenon::cpu {
namespace {

// Up to here, reading b once as it lies is faster than oneDNN, which first packs it.
constexpr Index few_rows = 32;

// The sides of the panels in which operands are converted to f32.
constexpr Index panel_rows = 1024;
constexpr Index panel_columns = 512;
constexpr Index panel_depth = 1024;

// out = a b + bias, plus the old out with `accumulate`.
struct Multiplication {
  Matrix a, b, out;
  const float* bias;
  bool accumulate;

  Multiplication row_range(Index first, Index count) const {
    return {a.row_range(first, count), b, out.row_range(first, count), bias, accumulate};
  }
  Multiplication column_range(Index first, Index count) const {
    return {a, b.column_range(first, count), out.column_range(first, count),
            bias != nullptr ? bias + first : nullptr, accumulate};
  }
  bool suits_dots() const { return a.rows <= few_rows && b.row_stride == 1; }
};

Matrix copy_by_columns(const Matrix& matrix, Scratch& scratch) {
  float* const buffer = scratch.take(matrix.rows * matrix.columns);
  return read_into(matrix.transposed(), buffer, matrix.rows).transposed();
}

// The matrix itself if oneDNN can read it, else an f32 copy.
Matrix for_sgemm(const Matrix& matrix, Scratch& scratch) {
  if (suits_sgemm(matrix)) return matrix;
  if (matrix.row_stride == 1) return copy_by_columns(matrix, scratch);
  return read_into(matrix, scratch.take(matrix.rows * matrix.columns), matrix.columns);
}

void add_bias(const Matrix& out, const float* bias) {
  for (Index r = 0; bias != nullptr && r < out.rows; ++r) {
    row_math().add(out.row(r).as(), bias, out.row(r).as(), out.columns);
  }
}

void multiply_by_dots(const Multiplication& whole) {
  constexpr Index width = 384;
  const Index rows = whole.a.rows, depth = whole.a.columns;
  Scratch scratch;
  // An odd number of cache lines apart, the rows of a do not compete for the same cache sets.
  const Index a_stride = round_up(depth, lane_unit) | lane_unit;
  const Matrix a = read_into(whole.a, scratch.take(rows * a_stride), a_stride);
  float* const results = scratch.take(rows * width);
  RunBuffer old;
  for (Index first = 0; first < whole.out.columns; first += width) {
    const Multiplication part = whole.column_range(first, width);
    const Index columns = part.out.columns;
    tile_math().dots({rows, depth, columns, a.floats(), a_stride, part.b.data, part.b.dtype,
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

void multiply_panel(const Multiplication& m, Index depth_step) {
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
    Scratch panels;
    const Matrix a = for_sgemm(m.a.column_range(k, depth_step), panels);
    const Matrix b = for_sgemm(m.b.row_range(k, depth_step), panels);
    const bool adds = m.accumulate || k > 0;
    if (!sgemm(a, b, out, adds))
      multiply_by_dots({a, copy_by_columns(b, panels), out, nullptr, adds});
  }
  add_bias(out, m.bias);
  if (!m.out.plain()) write(out, m.out);
}

// The size of the fewest equal steps of at most `limit` that cover `count`.
Index even_step(Index count, Index limit) {
  return count <= limit ? count : round_up(divide_up(count, divide_up(count, limit)), lane_unit);
}

// On the calling thread. The callers divide the work, so that each part converts its own panels.
void multiply(const Multiplication& m) {
  if (m.out.rows == 0 || m.out.columns == 0) return;
  if (m.suits_dots()) return multiply_by_dots(m);
  const bool a_ready = suits_sgemm(m.a), b_ready = suits_sgemm(m.b), out_ready = m.out.plain();
  const Index rows = a_ready && out_ready ? m.out.rows : even_step(m.out.rows, panel_rows);
  const Index columns =
      b_ready && out_ready ? m.out.columns : even_step(m.out.columns, panel_columns);
  const Index depth = a_ready && b_ready ? m.a.columns : even_step(m.a.columns, panel_depth);
  for (Index r = 0; r < m.out.rows; r += rows) {
    for (Index c = 0; c < m.out.columns; c += columns) {
      multiply_panel(m.row_range(r, rows).column_range(c, columns), depth);
    }
  }
}

// In elements of a simple pass: a vector of products costs about one, and b has to be read.
Index work_of(Index rows, Index depth, Index columns) {
  return (rows + 4) * (depth + 8) * columns / 16;
}

// Into how many bands of rows to cut `tiles` tiles, so that the least is packed twice.
int row_bands(const Multiplication& m, int tiles) {
  if (m.suits_dots()) return 1;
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

// The convolution's weights with a row per output channel.
Matrix weight_rows(const Operand& weight, Scratch& scratch) {
  const Index outputs = weight.shape[0], taps = weight.shape[1], inputs = weight.shape[2];
  const Index depth = taps * inputs;
  if (weight.row().stride == 1 && (taps == 1 || weight.strides[1] == inputs)) {
    return {weight.data, weight.dtype, outputs, depth, weight.strides[0], 1};
  }
  float* const buffer = scratch.take(outputs * depth);
  for_ranges(outputs, depth, [&](Index begin, Index end) {
    for (Index o = begin; o < end; ++o) {
      read_into(matrix_of(weight, o, false), buffer + o * depth, inputs);
    }
  });
  return plain_matrix(buffer, outputs, depth, depth);
}

// A row for each of `count` windows of `taps` frames. Frames outside `x` are 0.
Matrix unfold(const Matrix& x, Index first, Index count, Index taps, Index stride,
              Scratch& scratch) {
  const Index channels = x.columns, depth = taps * channels;
  const Index frames = (count - 1) * stride + taps;
  float* const span = scratch.take(frames * channels);
  const Index begin = std::clamp(-first, Index{0}, frames);
  const Index end = std::clamp(x.rows - first, begin, frames);
  std::fill(span, span + begin * channels, 0.F);
  if (begin < end) {
    read_into(x.row_range(first + begin, end - begin), span + begin * channels, channels);
  }
  std::fill(span + end * channels, span + frames * channels, 0.F);
  // With channels last, a window is a stretch of the span. oneDNN refuses rows that overlap.
  const Matrix windows = plain_matrix(span, count, depth, stride * channels);
  return windows.plain() ? windows : read_into(windows, scratch.take(count * depth), depth);
}

}  // namespace

void matmul(const Arguments& arguments) {
  const Operand &a = arguments.operands[0], &b = arguments.operands[1],
                &bias = arguments.operands[2], &out = arguments.operands[3];
  const Index batches = out.shape[0], rows = out.shape[1], columns = out.shape[2];
  if (batches == 0) return;
  Scratch scratch;
  const float* const biases = bias ? read(bias.row(), columns, scratch) : nullptr;
  const auto of_batch = [&](Index batch) {
    return Multiplication{matrix_of(a, batch, arguments.attributes[0] != 0),
                          matrix_of(b, batch, arguments.attributes[1] != 0),
                          matrix_of(out, batch, false), biases, arguments.attributes[2] != 0};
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
      multiply(
          of_batch(item / tiles).row_range(top, bottom - top).column_range(left, right - left));
    }
  });
}

void conv1d(const Arguments& arguments) {
  const Operand &x = arguments.operands[0], &weight = arguments.operands[1],
                &bias = arguments.operands[2], &out = arguments.operands[3];
  const Index stride = arguments.attributes[0], padding = arguments.attributes[1],
              groups = arguments.attributes[2];
  const Index taps = weight.shape[1], inputs = weight.shape[2], outputs = weight.shape[0] / groups;
  const Index frames = out.shape[1], planes = out.shape[0] * groups;
  if (planes == 0) return;
  Scratch scratch;
  const Matrix weights = weight_rows(weight, scratch);
  const float* const biases = bias ? read(bias.row(), weight.shape[0], scratch) : nullptr;

  // Blocks of frames whose windows and results stay in the cache, and enough for every thread.
  constexpr Index block_floats = 512 << 10;
  const int threads = parts_for(planes * work_of(frames, taps * inputs, outputs), frames * planes);
  const Index most =
      std::max<Index>(block_floats / (std::max(taps, stride) * inputs + outputs + 1), 1);
  const Index blocks =
      std::min(frames, round_up(divide_up(frames, most), divide_up(threads, planes)));
  const Index step = divide_up(frames, blocks);
  for_items(planes * blocks, work_of(step, taps * inputs, outputs), [&](Index item) {
    const Index first = item % blocks * step, plane = item / blocks;
    const Index batch = plane / groups, group = plane % groups;
    if (first >= frames) return;
    const Matrix results =
        matrix_of(out, batch, false).row_range(first, step).column_range(group * outputs, outputs);
    Scratch windows;
    multiply({unfold(matrix_of(x, batch, false).column_range(group * inputs, inputs),
                     first * stride - padding, results.rows, taps, stride, windows),
              weights.row_range(group * outputs, outputs).transposed(), results,
              biases != nullptr ? biases + group * outputs : nullptr, false});
  });
}

}  // namespace tenon::cpu
