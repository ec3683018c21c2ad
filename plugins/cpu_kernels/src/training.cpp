// Cross entropy, GELU's gradient, the optimiser and unscaling.
#include <atomic>
#include <cmath>

#include "operators.hpp"

namespace tenon::cpu {
namespace {

// The labels of a cross entropy. Making it notes a bad one.
class Labels {
 public:
  explicit Labels(const Arguments& arguments) : arguments_(arguments) {
    for (Index row = 0; row < arguments.operands[1].shape[0]; ++row) {
      if (!is_ignored(row) && !counts(row)) arguments.note(TENON_BAD_LABEL, row);
    }
  }

  bool counts(Index row) const {
    return !is_ignored(row) && label(row) >= 0 && label(row) < arguments_.integer(1);
  }
  // The label's column; -1 if its class is not among the columns.
  Index column(Index row) const {
    const Index first = arguments_.integer(0), columns = arguments_.operands[0].shape[1];
    return first <= label(row) && first > label(row) - columns ? label(row) - first : -1;
  }

 private:
  Index label(Index row) const { return arguments_.operands[1].at<std::int32_t>(row); }
  bool is_ignored(Index row) const { return label(row) == arguments_.integer(2); }

  const Arguments& arguments_;
};

}  // namespace

void cross_entropy_rows(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  const RowMath& math = row_math();
  const Labels labels(arguments);
  const Index n = operands[0].shape[1];
  for_items(operands[0].shape[0], 3 * n + 32, [&](Index row) {
    float max = 0, label_logit = 0;
    double sum = 1;
    if (labels.counts(row)) {
      Scratch scratch;
      RunBuffer dropped;
      const float* logits = read(operands[0].row(row), n, scratch);
      max = math.max(logits, n);
      sum = 0;
      // One rank's share of a vocabulary may be all -inf, and then adds nothing to the sum.
      const float shift = max == -infinity ? 0 : max;
      for (Index i = 0; i < n; i += run_length) {
        sum += math.exp_shifted(logits + i, shift, 1, dropped, std::min(run_length, n - i));
      }
      if (labels.column(row) >= 0) label_logit = logits[labels.column(row)];
    }
    operands[2].at<float>(row) = max;
    operands[3].at<float>(row) = static_cast<float>(sum);
    operands[4].at<float>(row) = label_logit;
  });
}

void cross_entropy_backward(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  const Labels labels(arguments);
  const Index n = operands[0].shape[1];
  for_ranges(operands[0].shape[0], 3 * n + 32, [&](Index begin, Index end) {
    Scratch scratch;
    float* const buffer = scratch.take(n);
    for (Index row = begin; row < end; ++row) {
      const Row grad = operands[4].row(row);
      if (!labels.counts(row)) {
        write_all(0, grad, n);
        continue;
      }
      const float scale = operands[3].at<float>(row);
      float* const result = staging(grad, buffer);
      row_math().exp_shifted(read(operands[0].row(row), n, buffer), operands[2].at<float>(row),
                             scale, result, n);
      if (labels.column(row) >= 0) result[labels.column(row)] -= scale;
      write(result, grad, n);
    }
  });
}

void gelu_backward(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  const RowMath::Binary function = row_math().gelu_backward[arguments.attributes[0]];
  for_runs({operands[0], operands[1], operands[2]}, 4, [&](const Row* rows, Index n, Index) {
    RunBuffer x, grad;
    float* const out = staging(rows[2], x);
    function(read(rows[0], n, x), read(rows[1], n, grad), out, n);
    write(out, rows[2], n);
  });
}

void adamw(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  if (operands[4] && operands[4].at<std::int32_t>() != 0) return;
  const double rate = operands[1].at<float>(), number = operands[2].at<std::int32_t>();
  const double beta1 = arguments.scalars[0].real, beta2 = arguments.scalars[1].real;
  const AdamStep step{.grad_scale = operands[3] ? operands[3].at<float>() : 1,
                      .beta1 = arguments.real(0),
                      .beta1_rest = static_cast<float>(1 - beta1),
                      .beta2 = arguments.real(1),
                      .beta2_rest = static_cast<float>(1 - beta2),
                      .epsilon = arguments.real(2),
                      .decay = static_cast<float>(1 - rate * arguments.scalars[3].real),
                      .step_size = static_cast<float>(rate / (1 - std::pow(beta1, number))),
                      .variance_scale = static_cast<float>(1 / (1 - std::pow(beta2, number)))};
  for_runs({operands[0], operands[5], operands[6], operands[7]}, 4,
           [&](const Row* rows, Index n, Index) {
             RunBuffer buffers[4];
             float* state[4];
             for (int i = 1; i < 4; ++i) {
               state[i] = staging(rows[i], buffers[i]);
               read(rows[i], n, state[i]);
             }
             row_math().adamw(step, read(rows[0], n, buffers[0]), state[1], state[2], state[3], n);
             for (int i = 1; i < 4; ++i) write(state[i], rows[i], n);
           });
}

void unscale(const Arguments& arguments) {
  const RowMath& math = row_math();
  const float factor = 1 / arguments.operands[0].at<float>();
  std::atomic<bool> overflowed{false};
  for_runs({arguments.operands[1]}, 1, [&](const Row* rows, Index n, Index) {
    RunBuffer buffer;
    float* const result = staging(rows[0], buffer);
    math.affine(read(rows[0], n, buffer), factor, -0.F, result, n);
    if (!math.all_finite(result, n)) overflowed.store(true, std::memory_order_relaxed);
    write(result, rows[0], n);
  });
  if (overflowed) arguments.operands[2].at<std::int32_t>() = 1;
}

}  // namespace tenon::cpu
