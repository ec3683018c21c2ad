// Connectionist temporal classification, in log space.
//
// A frame's states are kept as two rows, so that a step is plain vector code: first the blanks,
// then the labels with one dead slot in front. Blank i lies between label slots i and i + 1. Each
// frame is shifted by the last one's maximum, which keeps the values small and so precise.
#include <atomic>
#include <cmath>

#include "cpu_kernels/host.hpp"
#include "operators.hpp"

namespace tenon::cpu {
namespace {

constexpr Index lanes_for(Index labels) { return round_up(labels + 1, lane_unit); }
constexpr Index frame_size(Index labels) { return 2 * lanes_for(labels) + lane_unit; }

// Each thread keeps one row's forward frames in the workspace.
constexpr Index floats_per_thread(Index frames, Index labels) {
  return (frames + 1) * frame_size(labels);
}

// One row's lengths; or why it is bad.
struct Example {
  Index frames = 0, labels = 0;
  std::int32_t fault = 0;
};

Example check_row(const Arguments& arguments, Index row) {
  const Operand &log_probs = arguments.operands[0], &labels = arguments.operands[1];
  const Index frames = arguments.operands[2].at<std::int32_t>(row);
  const Index length = arguments.operands[3].at<std::int32_t>(row);
  const Index blank = arguments.integer(0), classes = log_probs.shape[2];
  if (frames < 0 || frames > log_probs.shape[1] || length < 0 || length > labels.shape[1]) {
    return {.fault = TENON_BAD_LENGTH};
  }
  if (blank < 0 || blank >= classes) return {.fault = TENON_BAD_LABEL};
  Index count = 0;
  for (; count < length && labels.at<std::int32_t>(row, count) >= 0; ++count) {
    const Index label = labels.at<std::int32_t>(row, count);
    if (label == blank || label >= classes) return {.fault = TENON_BAD_LABEL};
  }
  return {frames, count};
}

class Lattice {
 public:
  Lattice(const Arguments& arguments, Index row, const Example& example, float* forward)
      : log_probs_(arguments.operands[0]),
        row_(row),
        frames_(example.frames),
        count_(example.labels),
        blank_(arguments.integer(0)),
        width_(lanes_for(count_)),
        size_(frame_size(count_)),
        forward_(forward),
        labels_(scratch_.take<std::int32_t>(count_)),
        repeats_(filled(width_, 0)),
        emissions_(filled(width_ + lane_unit, -infinity)),
        reached_(filled(size_, -infinity)) {
    for (Index i = 0; i < count_; ++i) {
      labels_[i] = arguments.operands[1].at<std::int32_t>(row, i);
      repeats_[i] = i > 0 && labels_[i] == labels_[i - 1] ? 1 : 0;
    }
  }

  float loss() {
    std::fill_n(forward_, size_, -infinity);
    forward_[0] = 0;
    double shifted = 0;
    float shift = 0;
    for (Index t = 0; t < frames_; ++t) {
      float* const next = forward_ + (t + 1) * size_;
      next[width_] = -infinity;
      std::fill_n(next + 2 * width_, lane_unit, -infinity);
      shifted += shift;
      shift = advance(t, Direction::forward, next - size_, next, shift);
    }
    const float* last = forward_ + frames_ * size_;
    const double a = last[count_], b = last[width_ + count_];
    if (a == -infinity && b == -infinity) return infinity;
    return static_cast<float>(-(shifted + std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)))));
  }

  // After `loss`.
  void gradient(const Operand& grad, float scale) {
    const RowMath& math = row_math();
    const Index classes = log_probs_.shape[2];
    float* state = filled(size_, -infinity);
    float* next = filled(size_, -infinity);
    float* const weights = scratch_.take(size_);
    float* const result = scratch_.take(classes);
    std::fill_n(reached_, size_, -infinity);
    state[count_] = 0;
    float shift = 0;
    for (Index t = frames_ - 1; t >= 0; --t) {
      shift = advance(t, Direction::backward, state, next, shift);
      std::swap(state, next);
      // Every alignment passes through one of the frame's states, so the posterior is a softmax.
      math.add(forward_ + (t + 1) * size_, reached_, weights, size_);
      const float total = math.exp_shifted(weights, math.max(weights, size_), 1, weights, size_);
      const float unit = scale / total;
      math.exp_shifted(read(log_probs_.row(row_, t), classes, result), 0, scale, result, classes);
      result[blank_] -= unit * math.sum(weights, width_);
      for (Index i = 0; i < count_; ++i) result[labels_[i]] -= unit * weights[width_ + 1 + i];
      write(result, grad.row(row_, t), classes);
    }
  }

 private:
  enum class Direction : std::uint8_t { forward, backward };

  float* filled(Index n, float value) {
    float* const values = scratch_.take(n);
    std::fill_n(values, n, value);
    return values;
  }

  // Takes `state` through frame t, and returns the shift for the frame after it.
  float advance(Index t, Direction direction, const float* state, float* next, float shift) {
    const Row frame = log_probs_.row(row_, t);
    for (Index i = 0; i < count_; ++i) emissions_[i + 1] = frame.as()[labels_[i] * frame.stride];
    const Index own = direction == Direction::forward ? 1 : 0;
    const float largest = tile_math().ctc_step({.width = width_,
                                                .blank = state,
                                                .label = state + width_ + own,
                                                .neighbour = state + width_ + 1 - own,
                                                .repeats = repeats_,
                                                .label_emission = emissions_ + own,
                                                .blank_emission = frame.as()[blank_ * frame.stride],
                                                .shift = shift,
                                                .reached_blank = reached_,
                                                .reached_label = reached_ + width_ + own,
                                                .next_blank = next,
                                                .next_label = next + width_ + own});
    return std::isfinite(largest) ? largest : 0;
  }

  Scratch scratch_;
  const Operand& log_probs_;
  Index row_, frames_, count_, blank_;
  Index width_, size_;
  float* forward_;  // the states before frame 0, then after each frame
  std::int32_t* labels_;
  float* repeats_;
  float* emissions_;
  float* reached_;
};

void solve_row(const Arguments& arguments, Index row, float* forward) {
  const Operand &row_scale = arguments.operands[4], &grad = arguments.operands[6];
  const Example example = check_row(arguments, row);
  Lattice lattice(arguments, row, example, forward);
  const float loss = example.fault == 0 ? lattice.loss() : 0;
  const bool zeroed = loss == infinity && arguments.attributes[0] != 0;
  arguments.operands[5].at<float>(row) = zeroed ? 0 : loss;
  if (!grad) return;
  const bool aligned = loss != infinity;
  if (aligned) lattice.gradient(grad, row_scale ? row_scale.at<float>(row) : 1);
  for (Index t = aligned ? example.frames : 0; t < grad.shape[1]; ++t) {
    const bool undefined = t < example.frames && !zeroed;
    write_all(undefined ? std::numeric_limits<float>::quiet_NaN() : 0, grad.row(row, t),
              grad.shape[2]);
  }
}

}  // namespace

std::uint64_t ctc_workspace_bytes(const tenon_launch& launch) {
  const Index* shape = launch.operands[0]->shape;
  return std::min<Index>(shape[0], thread_count()) *
         floats_per_thread(shape[1], launch.operands[1]->shape[1]) * sizeof(float);
}

void ctc_loss(const Arguments& arguments) {
  const Index rows = arguments.operands[0].shape[0];
  for (Index row = 0; row < rows; ++row) {
    if (const std::int32_t fault = check_row(arguments, row).fault) arguments.note(fault, row);
  }
  const Index floats =
      floats_per_thread(arguments.operands[0].shape[1], arguments.operands[1].shape[1]);
  std::atomic<Index> next{0};
  run_parts(parts_for(8 * rows * floats, rows), [&](int part, int) {
    float* const forward = reinterpret_cast<float*>(arguments.workspace) + part * floats;
    for (Index row = 0; (row = next++) < rows;) solve_row(arguments, row, forward);
  });
}

}  // namespace tenon::cpu
