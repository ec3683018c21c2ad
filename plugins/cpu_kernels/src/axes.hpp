// Loop nests over several operands at once.
#pragma once

#include <array>

#include "rows.hpp"

namespace tenon::cpu {

// A number of elements for each of up to four operands.
using Offsets = std::array<Index, 4>;

struct Axis {
  Index extent;
  Offsets strides;
};

// The stride of an operand that may be absent.
inline Index stride_of(const Operand& operand, int axis) {
  return operand ? operand.strides[axis] : 0;
}

// The elements that start `offset` elements into the operand.
inline Row row_at(const Operand& operand, Index offset, Index stride) {
  return {operand.data + offset * hal::element_size(operand.dtype), operand.dtype, stride};
}

// The outermost axis comes first. Those of extent 1 are left out.
class Axes {
 public:
  int rank() const { return rank_; }
  const Axis& operator[](int i) const { return axes_[i]; }
  Axis& operator[](int i) { return axes_[i]; }

  Index count() const {
    Index product = 1;
    for (int i = 0; i < rank_; ++i) product *= axes_[i].extent;
    return product;
  }

  // Adds an innermost axis, or lengthens the last one if every operand allows it.
  void add(const Axis& axis) {
    if (axis.extent == 1) return;
    bool joins = rank_ > 0;
    for (std::size_t i = 0; joins && i < axis.strides.size(); ++i) {
      joins = axes_[rank_ - 1].strides[i] == axis.strides[i] * axis.extent;
    }
    if (joins) {
      axes_[rank_ - 1] = {axes_[rank_ - 1].extent * axis.extent, axis.strides};
    } else {
      axes_[rank_++] = axis;
    }
  }

  // Reorders the axes so that they go through that operand's memory in order.
  void follow(std::size_t operand) {
    // An axis that repeats elements goes outermost.
    const auto step = [=](const Axis& axis) {
      return static_cast<std::uint64_t>(axis.strides[operand] - 1);
    };
    for (int i = 1; i < rank_; ++i) {
      for (int j = i; j > 0 && step(axes_[j - 1]) < step(axes_[j]); --j) {
        std::swap(axes_[j - 1], axes_[j]);
      }
    }
    const int before = std::exchange(rank_, 0);
    for (int i = 0; i < before; ++i) add(axes_[i]);
  }

  // With no axes, these give one of extent 1.
  Axis remove(int i) {
    if (rank_ == 0) return {1, {1, 1, 1, 1}};
    const Axis removed = axes_[i];
    for (--rank_; i < rank_; ++i) axes_[i] = axes_[i + 1];
    return removed;
  }
  Axis remove_innermost() { return remove(rank_ - 1); }

 private:
  int rank_ = 0;
  Axis axes_[max_rank];
};

// An input, a result and an optional index, as lines along one axis of the input.
struct Lines {
  Axes starts;
  Axis axis{};

  Lines(const Operand* operands, Index along) {
    const Operand& x = operands[0];
    for (int i = 0; i < x.rank; ++i) {
      const Axis each{x.shape[i],
                      {x.strides[i], operands[1].strides[i], stride_of(operands[2], i)}};
      if (i == along) {
        axis = each;
      } else {
        starts.add(each);
      }
    }
    starts.follow(0);
  }
};

// Steps through the places of axes that are not empty, in row-major order.
class Cursor {
 public:
  Cursor(const Axes& axes, Index start) : axes_(axes) {
    for (int i = axes.rank() - 1; start > 0; start /= axes[i--].extent) {
      move(i, start % axes[i].extent);
    }
  }

  const Offsets& offsets() const { return offsets_; }
  Index operator[](std::size_t operand) const { return offsets_[operand]; }

  void next() {
    for (int i = axes_.rank() - 1; i >= 0; --i) {
      if (position_[i] + 1 < axes_[i].extent) return move(i, 1);
      move(i, -position_[i]);
    }
  }

 private:
  void move(int axis, Index steps) {
    position_[axis] += steps;
    for (std::size_t i = 0; i < offsets_.size(); ++i) offsets_[i] += steps * axes_[axis].strides[i];
  }

  const Axes& axes_;
  Index position_[max_rank]{};
  Offsets offsets_{};
};

// Covers the axes with strips: pieces of `inner`, at most `width` long, at each place of `outer`.
struct Strips {
  const Axes& outer;
  Axis inner;
  Index width;

  Index count() const { return outer.count() * divide_up(inner.extent, width); }

  // Calls `body(offsets, length)` for a range of the strips.
  template <typename Body>
  void visit(Index begin, Index end, const Body& body) const {
    if (begin == end) return;
    const Index pieces = begin == 0 ? 1 : divide_up(inner.extent, width);
    Cursor cursor(outer, begin / pieces);
    for (Index first = begin % pieces * width; begin < end; ++begin) {
      Offsets offsets = cursor.offsets();
      for (std::size_t i = 0; i < offsets.size(); ++i) offsets[i] += first * inner.strides[i];
      body(offsets, std::min(width, inner.extent - first));
      first += width;
      if (first >= inner.extent) {
        first = 0;
        cursor.next();
      }
    }
  }
};

}  // namespace tenon::cpu
