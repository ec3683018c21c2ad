// Running a routine, a tile at a time.
#include "map_tiling.hpp"
#include "operators.hpp"

namespace tenon::cpu {
namespace {

using Causes = Routine::Causes;

constexpr Causes cause(std::size_t port) { return Causes{1} << port; }

// Once a map reads and writes this much, its output would not stay in the caches until it is used.
// Below it, ordinary stores are the quicker.
constexpr Index least_streamed_bytes = 64 << 20;

// Visits some of the tiles, in the order of the axes.
class Cursor {
 public:
  Cursor(const Tiling& tiling, Index tile) : tiling_(tiling) {
    for (int axis = 0; axis < tiling.rank; ++axis) {
      const Index count = tile == 0 ? 1 : along(tiling, axis);
      position_[axis] = tile == 0 ? 0 : tile % count * extent(tiling, axis);
      if (tile != 0) tile /= count;
    }
  }

  static Index count(const Tiling& tiling) {
    Index tiles = 1;
    for (int axis = 0; axis < tiling.rank; ++axis) tiles *= along(tiling, axis);
    return tiles;
  }

  void advance() {
    for (int axis = 0; axis < tiling_.rank; ++axis) {
      position_[axis] += extent(tiling_, axis);
      if (position_[axis] < tiling_.shape[axis]) return;
      position_[axis] = 0;
    }
  }

  Index width() const { return std::min(tiling_.width, tiling_.shape[0] - position_[0]); }
  Index rows() const {
    return std::min(tiling_.rows, tiling_.shape[tiling_.row_axis] - position_[tiling_.row_axis]);
  }
  // Of the tile's first element.
  Index offset(std::size_t port) const {
    Index sum = position_[0] * tiling_.strides[0][port] + position_[1] * tiling_.strides[1][port];
    for (int axis = 2; axis < tiling_.rank; ++axis)
      sum += position_[axis] * tiling_.strides[axis][port];
    return sum;
  }

 private:
  static Index extent(const Tiling& tiling, int axis) {
    return axis == 0 ? tiling.width : axis == tiling.row_axis ? tiling.rows : 1;
  }
  static Index along(const Tiling& tiling, int axis) {
    const Index step = extent(tiling, axis);
    return step == tiling.shape[axis] ? 1 : divide_up(tiling.shape[axis], step);
  }

  const Tiling& tiling_;
  Index position_[max_rank];
};

template <typename T>
void write_indices(void* place, Index first, const Patch& patch, Index width, Index rows) {
  for (Index row = 0; row < rows; ++row) {
    T* const out = static_cast<T*>(place) + row * width;
    const auto base = static_cast<T>(first + row * patch.row_stride);
    if (patch.stride == 0) {
      std::fill_n(out, width, base);
    } else {
      for (Index i = 0; i < width; ++i) out[i] = base + static_cast<T>(i);
    }
  }
}

// One thread's values. Those that are the same throughout a tile are uniform: they are one chunk,
// which is computed again only when a cause of it changes.
class Machine {
 public:
  // NOLINTNEXTLINE(*-member-init): the arrays are large, and only what is used is written.
  Machine(const Routine& routine, const Tiling& tiling, const Arguments& arguments)
      : routine_(routine), tiling_(tiling), operands_(arguments.operands) {
    classify_ports();
    const Index capacity = round_up(tiling.width * tiling.rows, chunk);
    Chunk* next = uniforms_;
    addresses_[0] = nullptr;
    for (std::size_t id = 1; id < routine.values.size(); ++id) {
      const Routine::Value& value = routine.values[id];
      addresses_[id] = (value.causes & varying_) != 0
                           ? static_cast<void*>(tile_ + value.place * capacity)
                           : next++;
    }
    for (const Routine::Constant& constant : routine.constants) {
      addresses_[constant.value] = const_cast<Chunk*>(&constant.copies);  // NOLINT(*-const-cast)
    }
    for (const auto& [id, number] : routine.scalars) {
      static_cast<Chunk*>(addresses_[id])->fill(arguments.integer(number), routine.values[id].size);
    }
    for (std::size_t i = 0; i < routine.steps.size(); ++i) {
      unsigned uniform = 0;
      for (unsigned k = 0; k < 3; ++k) {
        const Routine::Id id = routine.steps[i].sources[k];
        if (id != 0 && (routine.values[id].causes & varying_) == 0) uniform |= 1U << k;
      }
      uniform_sources_[i] = static_cast<std::uint8_t>(uniform);
    }
  }

  void run(const Cursor& cursor) {
    const Index width = cursor.width(), rows = cursor.rows();
    const bool resized = width != width_ || rows != rows_;
    Causes due = varying_ | (width_ == 0 ? ~Causes{0} : 0);
    width_ = width;
    rows_ = rows;
    for (std::size_t i = 0; i < routine_.ports.size(); ++i) {
      const Index offset = cursor.offset(i);
      if ((in_place_ & cause(i)) != 0) {
        addresses_[routine_.ports[i].value] = patch(i, offset).data;
      } else if (i < routine_.read_ports && (resized || offset != offsets_[i])) {
        read(i, offset);
        due |= cause(i);
      }
      offsets_[i] = offset;
    }
    for (std::size_t i = 0; i < routine_.steps.size(); ++i) {
      const auto& [function, sources, result] = routine_.steps[i];
      const Causes causes = routine_.values[result].causes;
      if ((causes & due) == 0) continue;
      function(addresses_[sources[0]], addresses_[sources[1]], addresses_[result],
               (causes & varying_) != 0 ? width * rows : chunk, addresses_[sources[2]],
               uniform_sources_[i]);
    }
    for (std::size_t i = routine_.read_ports; i < routine_.ports.size(); ++i) {
      if ((streamed_ & cause(i)) != 0) {
        stream_bytes(own_patch(i).data, patch(i, offsets_[i]).data, width * rows * size(i));
      } else if ((in_place_ & cause(i)) == 0) {
        move_patch(own_patch(i), patch(i, offsets_[i]), width, rows, size(i));
      }
    }
  }

  void finish() const {
    if (streamed_ != 0) finish_streaming();
  }

 private:
  int size(std::size_t port) const { return routine_.values[routine_.ports[port].value].size; }

  // In the operand's memory. An index has none.
  Patch patch(std::size_t port, Index offset) const {
    const int operand = routine_.ports[port].operand;
    return {operand >= 0 ? operands_[operand].data + offset * size(port) : nullptr,
            tiling_.strides[0][port], tiling_.strides[tiling_.row_axis][port]};
  }
  Patch own_patch(std::size_t port) const {
    return {static_cast<std::byte*>(addresses_[routine_.ports[port].value]), 1, width_};
  }

  void classify_ports() {
    for (std::size_t i = 0; i < routine_.ports.size(); ++i) {
      const Patch first = patch(i, 0);
      const bool one_row = tiling_.rows == 1, is_output = i >= routine_.read_ports;
      if (is_output || first.stride != 0 || (!one_row && first.row_stride != 0))
        varying_ |= cause(i);
      const bool has_no_gaps =
          first.stride == 1 &&
          (one_row || (tiling_.width == tiling_.shape[0] && first.row_stride == tiling_.width));
      if (has_no_gaps && first.data != nullptr) {
        if (is_output) {
          classify_output(i);
        } else {
          in_place_ |= cause(i);
        }
      }
    }
  }

  // It has no gaps, but is not written in place if that would change an input before its last use.
  void classify_output(std::size_t output) {
    bool is_input = false;
    Index bytes = size(output);
    for (std::size_t i = 0; i < routine_.read_ports; ++i) {
      if ((varying_ & cause(i)) != 0 && patch(i, 0).data != nullptr) bytes += size(i);
      if (patch(i, 0).data != patch(output, 0).data) continue;
      if (routine_.ports[i].step > routine_.ports[output].step || size(i) != size(output)) return;
      is_input = true;
    }
    const bool streams = !is_input && tiling_.elements * bytes >= least_streamed_bytes;
    (streams ? streamed_ : in_place_) |= cause(output);
  }

  void read(std::size_t port, Index offset) {
    const Patch source = patch(port, offset), target = own_patch(port);
    if ((varying_ & cause(port)) == 0) {
      auto bits = static_cast<std::uint64_t>(offset);
      if (source.data != nullptr) {
        with_bits(routine_.values[routine_.ports[port].value].dtype,
                  [&]<typename Bits>(Bits) { bits = *reinterpret_cast<const Bits*>(source.data); });
      }
      reinterpret_cast<Chunk*>(target.data)->fill(bits, size(port));
    } else if (source.data != nullptr) {
      move_patch(source, target, width_, rows_, size(port));
    } else {
      (size(port) == 4 ? write_indices<std::int32_t>
                       : write_indices<std::int64_t>)(target.data, offset, source, width_, rows_);
    }
  }

  const Routine& routine_;
  const Tiling& tiling_;
  const Operand* operands_;
  Causes varying_ = 0;          // the ports that are not uniform
  Causes in_place_ = 0;         // those whose memory the steps use directly
  Causes streamed_ = 0;         // outputs that go past the caches
  Index width_ = 0, rows_ = 0;  // of the last tile
  Index offsets_[Routine::max_ports];
  void* addresses_[Routine::max_values];
  std::uint8_t uniform_sources_[Routine::max_values];
  // These are on the stack, so that an elementwise kernel never fails for lack of memory.
  Chunk uniforms_[Routine::max_values];
  alignas(64) std::byte tile_[Tiling::most_bytes];
};

void move_tiles(const Routine& routine, const Tiling& tiling, const Operand* operands, Index begin,
                Index end) {
  const int size = routine.values[routine.ports[0].value].size;
  Cursor cursor(tiling, begin);
  const auto patch = [&](std::size_t port) {
    return Patch{operands[routine.ports[port].operand].data + cursor.offset(port) * size,
                 tiling.strides[0][port], tiling.strides[tiling.row_axis][port]};
  };
  for (Index tile = begin; tile < end; ++tile, cursor.advance()) {
    move_patch(patch(0), patch(1), cursor.width(), cursor.rows(), size);
  }
}

}  // namespace

void map(const Arguments& arguments) {
  const Routine& routine = *static_cast<const Routine*>(arguments.prepared);
  const Tiling tiling(routine, arguments.operands);
  if (tiling.elements == 0) return;
  const Index cost = tiling.width * tiling.rows * routine.cost;
  for_ranges(Cursor::count(tiling), cost, [&](Index begin, Index end) {
    if (routine.only_moves) return move_tiles(routine, tiling, arguments.operands, begin, end);
    Machine machine(routine, tiling, arguments);
    Cursor cursor(tiling, begin);
    for (Index tile = begin; tile < end; ++tile, cursor.advance()) machine.run(cursor);
    machine.finish();
  });
}

}  // namespace tenon::cpu
