// The operators that normalise rows or channels.
#include <cmath>

#include "fold.hpp"
#include "operators.hpp"

namespace tenon::cpu {
namespace {

// Calls `body(x, buffer, result)` for each row. The buffer may be `x` or `result`; so may `result`
// be `x`.
template <typename Body>
void map_rows(const Operand& x, const Operand& out, Body body) {
  const Index n = x.shape[1];
  for_ranges(x.shape[0], 4 * n + 32, [&](Index begin, Index end) {
    Scratch scratch;
    float* const buffer = scratch.take(n);
    for (Index r = begin; r < end; ++r) {
      float* const result = staging(out.row(r), buffer);
      body(read(x.row(r), n, buffer), buffer, result);
      write(result, out.row(r), n);
    }
  });
}

// Centres a row, scales it to a mean square of 1, and returns the factor. The mean is subtracted
// in two parts, since the factor magnifies whatever one float would lose of it.
float standardise(const float* x, Index n, float epsilon, float* out) {
  const FoldMath<float>& math = fold_math<float>(Fold::moments, TENON_F32);
  float mean[2]{}, rest[2]{}, squares[2]{};
  const Totals<float> row{mean, nullptr, rest, squares};
  const Totals<float> block{mean + 1, nullptr, rest + 1, squares + 1};
  for (Index first = 0; first < n; first += block_length) {
    const Index count = std::min(block_length, n - first);
    math.along(x + first, 0, 1, count, first, first == 0 ? row : block);
    if (first > 0) math.join(row, first, block, count, 1);
  }
  const float factor = 1 / std::sqrt(*squares / static_cast<float>(n) + epsilon);
  row_math().centred(x, *mean, factor, -*rest * factor, out, n);
  return factor;
}

// Totals for each of `n` columns, which threads add to apart. They pass through f32 in short
// blocks only, so that long sums stay accurate.
class ColumnSums {
 public:
  ColumnSums(int parts, Index n, Scratch& scratch)
      : parts_(parts),
        n_(n),
        stride_(round_up(n, lane_unit)),
        recent_(scratch.take(parts * stride_)),
        totals_(scratch.take<double>(parts * stride_)) {
    std::fill_n(recent_, parts * stride_, 0.F);
    std::fill_n(totals_, parts * stride_, 0.0);
  }

  // The sums that a part adds the given row to.
  float* for_row(int part, Index row) const {
    float* const recent = recent_ + part * stride_;
    if (row % 128 == 127) {
      for (Index c = 0; c < n_; ++c) totals_[part * stride_ + c] += std::exchange(recent[c], 0.F);
    }
    return recent;
  }

  double total(Index column) const {
    double sum = 0;
    for (Index i = column; i < parts_ * stride_; i += stride_) sum += totals_[i] + recent_[i];
    return sum;
  }

 private:
  int parts_;
  Index n_, stride_;
  float* recent_;
  double* totals_;
};

// Makes `(x + shift) * scale + offset` standardise each group of channels. `x` has rows.
void standardise_groups(const Matrix& x, Index groups, float epsilon, float* shift, float* scale,
                        float* offset) {
  // At first they hold each channel's own mean, variance and rest.
  const auto array = [](float* values) {
    return Operand{reinterpret_cast<std::byte*>(values), TENON_F32};
  };
  Reduction channels{.fold = Fold::moments,
                     .x = {x.data, x.dtype},
                     .out = array(shift),
                     .variance = array(scale),
                     .rest = array(offset)};
  channels.kept.add({x.columns, {x.column_stride, 1, 0, 1}});
  channels.folded.add({x.rows, {x.row_stride}});
  run(channels);
  const Index size = x.columns / groups;
  for (Index first = 0; first < x.columns; first += size) {
    const double origin = shift[first];
    const auto mean_of = [&](Index c) { return shift[c] - origin + offset[c]; };
    double mean = 0, variance = 0;
    for (Index c = first; c < first + size; ++c) mean += mean_of(c);
    mean /= static_cast<double>(size);
    for (Index c = first; c < first + size; ++c) {
      variance += scale[c] + (mean_of(c) - mean) * (mean_of(c) - mean);
    }
    const double factor = 1 / std::sqrt(variance / static_cast<double>(size) + epsilon);
    const auto centre = static_cast<float>(origin + mean);
    std::fill_n(shift + first, size, -centre);
    std::fill_n(scale + first, size, static_cast<float>(factor));
    std::fill_n(offset + first, size, static_cast<float>((centre - origin - mean) * factor));
  }
}

}  // namespace

void layer_norm(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  const RowMath& math = row_math();
  const Index n = operands[0].shape[1];
  Scratch scratch;
  const float* weight = read(operands[1].row(), n, scratch);
  const float* bias = operands[2] ? read(operands[2].row(), n, scratch) : nullptr;
  map_rows(operands[0], operands[3], [&](const float* x, float* buffer, float* result) {
    standardise(x, n, arguments.real(0), buffer);
    bias != nullptr ? math.multiply_add(buffer, weight, bias, result, n)
                    : math.multiply(buffer, weight, result, n);
  });
}

void rms_norm(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  const RowMath& math = row_math();
  const Index n = operands[0].shape[1];
  Scratch scratch;
  const float* weight = read(operands[1].row(), n, scratch);
  map_rows(operands[0], operands[2], [&](const float* x, float* buffer, float* result) {
    const float mean_square = math.dot(x, x, n) / static_cast<float>(n);
    math.affine(x, 1 / std::sqrt(mean_square + arguments.real(0)), 0, buffer, n);
    math.multiply(buffer, weight, result, n);
  });
}

void softmax(const Arguments& arguments) {
  const RowMath& math = row_math();
  const Index n = arguments.operands[0].shape[1];
  map_rows(arguments.operands[0], arguments.operands[1], [&](const float* x, float*, float* out) {
    const float max = math.max(x, n);
    if (arguments.attributes[0] == 0) {
      return math.affine(out, 1 / math.exp_shifted(x, max, 1, out, n), 0, out, n);
    }
    Scratch scratch;
    const float sum = math.exp_shifted(x, max, 1, scratch.take(n), n);
    // In two steps, since a large maximum would swallow the logarithm.
    math.affine(x, 1, -max, out, n);
    math.affine(out, 1, -std::log(sum), out, n);
  });
}

void group_norm(const Arguments& arguments) {
  const Operand &x = arguments.operands[0], &lengths = arguments.operands[3],
                &out = arguments.operands[4];
  const RowMath& math = row_math();
  const Index frames = x.shape[1], n = x.shape[2], groups = arguments.attributes[0];
  if (n == 0) return;
  const auto given_length = [&](Index b) { return lengths ? lengths.at<std::int32_t>(b) : frames; };
  const auto is_bad = [&](Index b) { return given_length(b) < 0 || given_length(b) > frames; };
  Scratch scratch;
  const float* weight = read(arguments.operands[1].row(), n, scratch);
  const float* bias = read(arguments.operands[2].row(), n, scratch);
  float* const shift = scratch.take(n);
  float* const scale = scratch.take(n);
  float* const offset = scratch.take(n);
  for (Index b = 0; b < x.shape[0]; ++b) {
    if (is_bad(b)) arguments.note(TENON_BAD_LENGTH, b);
    const Index length = is_bad(b) ? 0 : given_length(b);
    const Matrix valid{x.address(b), x.dtype, length, n, x.strides[1], x.strides[2]};
    if (length > 0) {
      standardise_groups(valid, groups, arguments.real(0), shift, scale, offset);
      math.multiply(scale, weight, scale, n);
      math.multiply_add(offset, weight, bias, offset, n);
    }
    for_ranges(frames, 2 * n, [&](Index begin, Index end) {
      Scratch own;
      float* const buffer = own.take(n);
      for (Index t = begin; t < end; ++t) {
        float* const result = staging(out.row(b, t), buffer);
        if (t < length) {
          math.add(read(valid.row(t), n, buffer), shift, buffer, n);
          math.multiply_add(buffer, scale, offset, result, n);
        } else {
          std::fill_n(result, n, 0.F);
        }
        write(result, out.row(b, t), n);
      }
    });
  }
}

void layer_norm_backward(const Arguments& arguments) {
  const Operand &x = arguments.operands[0], &grad_out = arguments.operands[2],
                &grad_x = arguments.operands[3];
  const RowMath& math = row_math();
  const Index rows = x.shape[0], n = x.shape[1];
  const int wanted = parts_for(rows * n * 8, rows);
  Scratch scratch;
  const float* weight = read(arguments.operands[1].row(), n, scratch);
  const ColumnSums weight_sums(wanted, n, scratch), bias_sums(wanted, n, scratch);
  run_parts(wanted, [&](int part, int parts) {
    Scratch own;
    float* const unit = own.take(n);
    float* const grad_unit = own.take(n);
    const auto [begin, end] = share(rows, part, parts);
    for (Index r = begin; r < end; ++r) {
      const float factor = standardise(read(x.row(r), n, unit), n, arguments.real(0), unit);
      const float* grad = read(grad_out.row(r), n, grad_unit);
      float* const weight_sum = weight_sums.for_row(part, r);
      float* const bias_sum = bias_sums.for_row(part, r);
      math.multiply_add(grad, unit, weight_sum, weight_sum, n);
      math.add(grad, bias_sum, bias_sum, n);
      // The gradient loses its mean and its component along the standardised row.
      math.multiply(grad, weight, grad_unit, n);
      const float per_element = -1 / static_cast<float>(n);
      math.affine(unit, math.dot(grad_unit, unit, n) * per_element,
                  math.sum(grad_unit, n) * per_element, unit, n);
      math.add(grad_unit, unit, unit, n);
      float* const result = staging(grad_x.row(r), unit);
      math.affine(unit, factor, 0, result, n);
      write(result, grad_x.row(r), n);
    }
  });
  for (Index c = 0; c < n; ++c) {
    arguments.operands[4].at<float>(c) = static_cast<float>(weight_sums.total(c));
    arguments.operands[5].at<float>(c) = static_cast<float>(bias_sums.total(c));
  }
}

}  // namespace tenon::cpu
