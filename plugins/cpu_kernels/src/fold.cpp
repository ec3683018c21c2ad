// Reductions over any axes. Strips of neighbouring results are reduced together, in short blocks
// whose totals are joined pairwise, so that errors grow with the logarithm of the count.
#include "fold.hpp"

#include <bit>
#include <cmath>

#include "operators.hpp"
#include "tenon/hal/operators/fold.hpp"
#include "typed_rows.hpp"

namespace tenon::cpu {
namespace {

constexpr bool is_placed(Fold fold) {
  return fold == Fold::placed_minimum || fold == Fold::placed_maximum;
}

// Roughly the cycles for an element, if vectors lie along this axis and each run costs `overhead`.
float cost_along(const Axis& axis, float overhead) {
  const Index stride = axis.strides[0];
  const float access = stride == 1 ? 0.125F : 1 + static_cast<float>(std::min<Index>(stride, 16));
  return access + overhead / static_cast<float>(axis.extent);
}

// How the work is cut up.
struct Plan {
  bool along;        // whether vectors lie along `run`; else they lie along `strip`
  bool direct;       // whether the routines read the operand itself
  Axis run{};        // the innermost folded axis, taken out of the others if `along`
  Axis strip;        // a kept axis, taken out of the others
  Index count;       // of the elements behind each result
  Index width;       // results in a strip, at most
  Index pieces = 1;  // blocks in a run
  Index blocks;      // behind each result

  Plan(Reduction& reduction, bool converts) : count(reduction.folded.count()) {
    Axes &kept = reduction.kept, &folded = reduction.folded;
    kept.follow(0);
    if (!is_placed(reduction.fold)) folded.follow(0);
    float least = folded.rank() > 0 ? cost_along(folded[folded.rank() - 1], 16) : infinity;
    int best = -1;
    for (int i = 0; i < kept.rank(); ++i) {
      const float cost = cost_along(kept[i], kept[i].extent < lane_unit ? 24 : 8);
      if (cost < least) least = cost, best = i;
    }
    along = best < 0;
    strip = along ? kept.remove_innermost() : kept.remove(best);
    if (along) {
      run = folded.remove_innermost();
      pieces = divide_up(run.extent, block_length);
      blocks = folded.count() * pieces;
      direct = !converts && run.strides[0] == 1;
      // A power of two, so that the usual numbers of channels share out evenly among threads.
      const Index fitting = (direct ? 4 : 1) * block_length / std::max(run.extent, lane_unit);
      width = pieces > 1 ? 1 : static_cast<Index>(std::bit_floor<std::uint64_t>(fitting));
    } else {
      blocks = divide_up(count, block_rows);
      direct = !converts && strip.strides[0] == 1;
      width = (direct ? 4 : 1) * run_length;
    }
    width = std::min(width, strip.extent);
  }

  // How many elements come before that block.
  Index start_of(Index block) const {
    if (!along) return std::min(count, block * block_rows);
    if (pieces == 1) return block * run.extent;
    return block / pieces * run.extent + block % pieces * block_length;
  }
};

template <typename T>
Totals<T> take_totals(Scratch& scratch, Fold fold, Index width) {
  width = std::max(width, lane_unit);
  const bool spreads = fold == Fold::moments;
  return {scratch.take<T>(width), is_placed(fold) ? scratch.take<Index>(width) : nullptr,
          spreads ? scratch.take<T>(width) : nullptr, spreads ? scratch.take<T>(width) : nullptr};
}

// Brings evenly spaced values together. Those two apart, as pooling has them, move as vectors.
template <typename T>
void pack(const T* x, Index stride, Index n, T* out) {
  if (stride == 2) {
#pragma omp simd
    for (Index i = 0; i < n; ++i) out[i] = x[2 * i];
  } else {
    for (Index i = 0; i < n; ++i) out[i] = x[i * stride];
  }
}

// One thread's work.
template <typename T>
class Worker {
 public:
  Worker(const Reduction& reduction, const Plan& plan, const FoldMath<T>& math)
      : reduction_(reduction), plan_(plan), math_(math) {
    const int levels = std::bit_width(static_cast<std::uint64_t>(plan.blocks - 1));
    for (int i = 0; i <= levels; ++i) {
      totals_[i] = take_totals<T>(scratch_, reduction.fold, plan.width);
    }
    buffer_ = scratch_.take<T>(plan.along ? block_length : block_rows * run_length);
  }

  // Reduces a range of blocks for the strip of `n` results whose elements start at `offset`.
  void reduce(Index offset, Index n, Index begin, Index end, const Totals<T>& out, int level = 1) {
    if (end - begin == 1) {
      return plan_.along ? along(offset, n, begin, out) : down(offset, n, begin, out);
    }
    const Index middle = begin + (end - begin) / 2, cut = plan_.start_of(middle);
    reduce(offset, n, begin, middle, out, level);
    reduce(offset, n, middle, end, totals_[level], level + 1);
    math_.join(out, cut - plan_.start_of(begin), totals_[level], plan_.start_of(end) - cut, n);
  }

  void reduce_strip(const Offsets& at, Index n) {
    Totals<T> out = totals_[0];
    if (plan_.along || n >= lane_unit) {
      out.value = staging_as(result(reduction_.out, 1, at), out.value);
      if (reduction_.index) out.place = staging_as(result(reduction_.index, 2, at), out.place);
    }
    reduce(at[0], n, 0, plan_.blocks, out);
    finish(at, n, out);
  }

  // The same with the blocks shared among threads.
  void reduce_strip_in_parts(const Offsets& at, Index n, int parts) {
    Scratch scratch;
    auto* const totals = scratch.take<Totals<T>>(parts);
    for (int part = 0; part < parts; ++part) {
      totals[part] = take_totals<T>(scratch, reduction_.fold, n);
    }
    run_parts(parts, [&](int part, int) {
      const auto [begin, end] = share(plan_.blocks, part, parts);
      Worker(reduction_, plan_, math_).reduce(at[0], n, begin, end, totals[part]);
    });
    for (int part = 1; part < parts; ++part) {
      const auto [begin, end] = share(plan_.blocks, part, parts);
      const Index cut = plan_.start_of(begin);
      math_.join(totals[0], cut, totals[part], plan_.start_of(end) - cut, n);
    }
    finish(at, n, totals[0]);
  }

 private:
  Row result(const Operand& operand, std::size_t which, const Offsets& at) const {
    return row_at(operand, at[which], plan_.strip.strides[which]);
  }

  // Where the routines read elements that had to be converted or brought together.
  Row staged(Index offset) const {
    return Row{reinterpret_cast<std::byte*>(buffer_), math_.dtype, 1}.from(offset);
  }

  void along(Index offset, Index rows, Index block, const Totals<T>& out) {
    const Index skipped = block == 0 ? 0 : block % plan_.pieces * block_length;
    const Index n = std::min(block_length, plan_.run.extent - skipped);
    const Index first = block == 0 ? 0 : plan_.start_of(block), stride = plan_.strip.strides[0];
    if (block != 0) offset += Cursor(reduction_.folded, block / plan_.pieces)[0];
    const Index step = plan_.run.strides[0];
    const Row run = row_at(reduction_.x, offset, step).from(skipped);
    if (plan_.direct) return math_.along(run.data, stride, rows, n, first, out);
    if (stride == n * step) {
      copy_row(run, staged(0), rows * n);
    } else {
      for (Index r = 0; r < rows; ++r) {
        const Row each = row_at(reduction_.x, offset + r * stride, step).from(skipped);
        copy_row(each, staged(r * n), n);
      }
    }
    math_.along(buffer_, n, rows, n, first, out);
  }

  void down(Index offset, Index n, Index block, const Totals<T>& out) {
    const Index first = block * block_rows, count = std::min(block_rows, plan_.count - first);
    if (std::exchange(located_block_, block) != block) {
      Cursor cursor(reduction_.folded, first);
      for (Index r = 0; r < count; ++r, cursor.next()) offsets_[r] = cursor[0];
    }
    const Row top = row_at(reduction_.x, offset, plan_.strip.strides[0]);
    if (plan_.direct && n >= lane_unit) {
      return math_.down(top.data, offsets_, count, n, first, out);
    }
    const Index padded = std::max(n, lane_unit);
    Index starts[block_rows];
    if (n < padded) std::fill_n(buffer_, count * padded, T{});
    for (Index r = 0; r < count; ++r) {
      starts[r] = r * padded;
      if (top.dtype == dtype_of<T>) {
        pack(top.as<T>() + offsets_[r], top.stride, n, buffer_ + starts[r]);
      } else {
        copy_row(row_at(reduction_.x, offset + offsets_[r], top.stride), staged(starts[r]), n);
      }
    }
    math_.down(buffer_, starts, count, padded, first, out);
  }

  void finish(const Offsets& at, Index n, const Totals<T>& totals) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (reduction_.variance) finish_moments(at, n, totals);
    }
    write_as(totals.value, result(reduction_.out, 1, at), n);
    if (reduction_.index) write_as(totals.place, result(reduction_.index, 2, at), n);
  }

  void finish_moments(const Offsets& at, Index n, const Totals<T>& totals) const {
    const auto freedom =
        static_cast<T>(std::max(static_cast<double>(plan_.count) - reduction_.correction, 0.0));
    for (Index c = 0; c < n; ++c) totals.squares[c] /= freedom;
    write_as(totals.squares, result(reduction_.variance, 3, at), n);
    if (reduction_.rest) return write_as(totals.rest, result(reduction_.rest, 3, at), n);
    for (Index c = 0; c < n; ++c)
      totals.value[c] += std::isnan(totals.rest[c]) ? 0 : totals.rest[c];
  }

  const Reduction& reduction_;
  const Plan& plan_;
  const FoldMath<T>& math_;
  Scratch scratch_;
  Totals<T> totals_[64];  // one for each level of the joins
  T* buffer_;
  Index located_block_ = -1;
  Index offsets_[block_rows];  // of that block's rows
};

template <typename T>
void run_as(Reduction& reduction) {
  const Index results = reduction.kept.count();
  const FoldMath<T>& math = fold_math<T>(reduction.fold, reduction.x.dtype);
  const Plan plan(reduction, reduction.x.dtype != math.dtype);
  const Strips strips{reduction.kept, plan.strip, plan.width};
  const Index count = strips.count(), work = results * plan.count / 2;
  const int parts = parts_for(work, std::max(count, plan.blocks));
  // Threads take whole strips, unless there are too few to keep them all busy.
  const bool even = count >= 8 * Index{parts} || results % (parts * plan.width) == 0;
  if (const int sharing = parts == 1 || even ? 1 : parts_for(work / count, plan.blocks);
      sharing > 1 && (sharing == parts || sharing > count)) {
    Worker<T> worker(reduction, plan, math);
    return strips.visit(0, count, [&](const Offsets& at, Index n) {
      worker.reduce_strip_in_parts(at, n, sharing);
    });
  }
  run_parts(parts, [&](int part, int) {
    Worker<T> worker(reduction, plan, math);
    const auto [begin, end] = share(count, part, parts);
    strips.visit(begin, end, [&](const Offsets& at, Index n) { worker.reduce_strip(at, n); });
  });
}

// Writes the results of reducing no elements.
void run_on_nothing(const Reduction& reduction) {
  const Fold fold = reduction.fold;
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const float value = fold == Fold::mean || fold == Fold::moments ? nan
                      : fold == Fold::maximum                     ? -infinity
                      : fold == Fold::product                     ? 1.F
                                                                  : 0.F;
  Cursor at(reduction.kept, 0);
  for (Index left = reduction.kept.count(); left > 0; --left, at.next()) {
    write_as(&value, row_at(reduction.out, at[1], 1), 1);
    if (reduction.variance) write_as(&nan, row_at(reduction.variance, at[3], 1), 1);
  }
}

}  // namespace

void run(Reduction& reduction) {
  if (reduction.kept.count() == 0) return;
  if (reduction.folded.count() == 0) return run_on_nothing(reduction);
  with_working_type(hal::operators::accumulator(reduction.x.dtype, reduction.out.dtype),
                    [&]<typename T>(T) { run_as<T>(reduction); });
}

void fold(const Arguments& arguments) {
  const Operand &x = arguments.operands[0], &out = arguments.operands[1],
                &index = arguments.operands[2], &variance = arguments.operands[3];
  Reduction reduction;
  // The operator's kinds are the first of Fold's.
  static_assert(static_cast<int>(Fold::mean) == hal::operators::fold::mean);
  reduction.fold = static_cast<Fold>(arguments.attributes[0]);
  if (variance) reduction.fold = Fold::moments;
  if (index) {
    reduction.fold = reduction.fold == Fold::minimum ? Fold::placed_minimum : Fold::placed_maximum;
  }
  reduction.x = x;
  reduction.out = out;
  reduction.index = index;
  reduction.variance = variance;
  reduction.correction = arguments.scalars[0].real;
  for (int axis = 0; axis < x.rank; ++axis) {
    if ((arguments.attributes[1] >> axis & 1) != 0) {
      reduction.folded.add({x.shape[axis], {x.strides[axis]}});
    } else {
      reduction.kept.add({x.shape[axis],
                          {x.strides[axis], out.strides[axis], stride_of(index, axis),
                           stride_of(variance, axis)}});
    }
  }
  run(reduction);
}

void reduce(const Arguments& arguments) {
  const Operand &x = arguments.operands[0], &out = arguments.operands[1];
  constexpr Fold folds[]{Fold::sum, Fold::maximum, Fold::sum_of_squares};
  Reduction reduction;
  reduction.fold = folds[arguments.attributes[0]];
  reduction.x = x;
  reduction.out = out;
  reduction.kept.add({x.shape[0], {x.strides[0], out.strides[0]}});
  reduction.folded.add({x.shape[1], {x.strides[1]}});
  reduction.kept.add({x.shape[2], {x.strides[2], out.strides[1]}});
  run(reduction);
}

}  // namespace tenon::cpu
