// The operators that normalise rows or channels.
#include <cmath>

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

// Scales to a mean square of 1, and returns the factor.
float scale_to_unit(const float* x, Index n, float epsilon, float* out) {
  const RowMath& math = row_math();
  const float factor = 1 / std::sqrt(math.dot(x, x, n) / static_cast<float>(n) + epsilon);
  math.affine(x, factor, 0, out, n);
  return factor;
}

// The same after subtracting the mean.
float standardise(const float* x, Index n, float epsilon, float* out) {
  const RowMath& math = row_math();
  math.affine(x, 1, -math.sum(x, n) / static_cast<float>(n), out, n);
  return scale_to_unit(out, n, epsilon, out);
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

// For each channel, the mean over its group of `x + shift`, or of its square.
void group_means(const Matrix& x, Index groups, const float* shift, bool square, float* means) {
  const RowMath& math = row_math();
  const Index n = x.columns, size = n / groups;
  const int wanted = parts_for(x.rows * n, x.rows);
  Scratch scratch;
  const ColumnSums sums(wanted, n, scratch);
  run_parts(wanted, [&](int part, int parts) {
    Scratch own;
    float* const buffer = own.take(n);
    const auto [begin, end] = share(x.rows, part, parts);
    for (Index r = begin; r < end; ++r) {
      float* const sum = sums.for_row(part, r);
      math.add(read(x.row(r), n, buffer), shift, buffer, n);
      square ? math.multiply_add(buffer, buffer, sum, sum, n) : math.add(buffer, sum, sum, n);
    }
  });
  for (Index first = 0; first < n; first += size) {
    double total = 0;
    for (Index c = first; c < first + size; ++c) total += sums.total(c);
    std::fill_n(means + first, size,
                static_cast<float>(total / static_cast<double>(size * x.rows)));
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
  const Index n = operands[0].shape[1];
  Scratch scratch;
  const float* weight = read(operands[1].row(), n, scratch);
  map_rows(operands[0], operands[2], [&](const float* x, float* buffer, float* result) {
    scale_to_unit(x, n, arguments.real(0), buffer);
    row_math().multiply(buffer, weight, result, n);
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
  for (Index b = 0; b < x.shape[0]; ++b) {
    if (is_bad(b)) arguments.note(TENON_BAD_LENGTH, b);
    const Index length = is_bad(b) ? 0 : given_length(b);
    const Matrix valid{x.address(b), x.dtype, length, n, x.strides[1], x.strides[2]};
    std::fill_n(scale, n, 0.F);
    group_means(valid, groups, scale, false, shift);
    math.affine(shift, -1, 0, shift, n);
    group_means(valid, groups, shift, true, scale);
    for (Index c = 0; c < n; ++c) scale[c] = weight[c] / std::sqrt(scale[c] + arguments.real(0));
    for_ranges(frames, 2 * n, [&](Index begin, Index end) {
      Scratch own;
      float* const buffer = own.take(n);
      for (Index t = begin; t < end; ++t) {
        float* const result = staging(out.row(b, t), buffer);
        if (t < length) {
          math.add(read(valid.row(t), n, buffer), shift, buffer, n);
          math.multiply_add(buffer, scale, bias, result, n);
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
