// `take` and `put`. Where the index is the same along the inner axis, they move whole rows, as
// `gather` and `scatter` do.
#include "tenon/hal/operators/indexing.hpp"

#include <atomic>
#include <cstring>
#include <optional>

#include "axes.hpp"
#include "operators.hpp"
#include "typed_rows.hpp"

namespace tenon::cpu {
namespace {

namespace put_kind = hal::operators::put;

// The order of the operands in Offsets.
enum : std::uint8_t { in_values, in_index, in_table };

constexpr Index nowhere = -1;
constexpr Index line_bytes = 64;

// The values, and the elements of the table that they belong to.
class Indexed {
 public:
  Indexed(const Operand& values, const Operand& index, const Operand& table, Index axis,
          std::optional<Index> skipped)
      : values_(values),
        index_(index),
        table_(table),
        limit_(table.shape[axis]),
        step_(table.strides[axis]),
        skipped_(skipped) {
    const auto axis_at = [&](int i) {
      return Axis{index.shape[i],
                  {values.strides[i], index.strides[i], i == axis ? 0 : table.strides[i]}};
    };
    // Only `gather` and `scatter` convert, and only as they move rows.
    if (values.dtype != table.dtype) {
      inner = axis_at(0);
      row = axis_at(1);
      return;
    }
    for (int i = 0; i < index.rank; ++i) outer.add(axis_at(i));
    outer.follow(in_values);
    inner = remove_run();
    moves_rows = inner.strides[in_index] == 0 && inner.strides[in_table] != 0;
    if (moves_rows) row = std::exchange(inner, remove_run());
  }

  // A loop nest. Indices are read in strips along `inner`, and each stands for a whole `row`.
  Axes outer;
  Axis inner, row{1, {}};
  bool moves_rows = true;

  Index count() const { return outer.count() * inner.extent * row.extent; }

  Row values(const Offsets& at) const {
    return row_at(values_, at[in_values], inner.strides[in_values]);
  }

  // Finds the offset in the table, or `nowhere`, for each index of a strip.
  void locate(const Offsets& at, Index n, Index* offsets) {
    bool bad = false;
    const auto locate_all = [&, first = at[in_table], strides = inner.strides, limit = limit_,
                             step = step_, skipped = skipped_](const auto* ids) {
      for (Index i = 0; i < n; ++i) {
        const Index id = ids[i * strides[in_index]];
        const bool good = id >= 0 && id < limit, wanted = id != skipped;
        offsets[i] = good && wanted ? first + i * strides[in_table] + id * step : nowhere;
        bad = bad || (wanted && !good);
      }
    };
    const Row ids = row_at(index_, at[in_index], 1);
    ids.dtype == TENON_I32 ? locate_all(ids.as<std::int32_t>()) : locate_all(ids.as<Index>());
    if (bad) met_bad_.store(true, std::memory_order_relaxed);
  }

  // Calls `move(values, table, next)` with the addresses of each located row. The hardware cannot
  // guess where in the table the next one lies, so `move` may fetch it meanwhile.
  template <typename Move>
  void for_rows(const Offsets& at, const Index* offsets, Index n, Move move) const {
    std::byte *const first = values(at).data, *const table = table_.data;
    const Index step = inner.strides[in_values] * hal::element_size(values_.dtype);
    const Index size = hal::element_size(table_.dtype);
    for (Index i = 0; i < n; ++i) {
      if (offsets[i] == nowhere) continue;
      Index next = i + 1;
      while (next < n && offsets[next] == nowhere) ++next;
      move(first + i * step, table + offsets[i] * size,
           table + offsets[next < n ? next : i] * size);
    }
  }

  Row values_row(std::byte* data) const { return {data, values_.dtype, row.strides[in_values]}; }
  Row table_row(std::byte* data) const { return {data, table_.dtype, row.strides[in_table]}; }
  // The bytes of a row, if it has one dtype and no gaps on both sides; else 0.
  Index plain_bytes() const {
    const bool plain =
        values_.dtype == table_.dtype && row.strides[in_values] == 1 && row.strides[in_table] == 1;
    return plain ? row.extent * hal::element_size(table_.dtype) : 0;
  }

  // Notes the first bad index, if one was met.
  void report(const Arguments& arguments) const {
    if (!met_bad_) return;
    Axes rest;
    for (int i = 1; i < index_.rank; ++i) {
      if (index_.strides[i] != 0) rest.add({index_.shape[i], {index_.strides[i]}});
    }
    for (Index first = 0; first < index_.shape[0]; ++first) {
      Cursor at(rest, 0);
      for (Index left = rest.count(); left > 0; --left, at.next()) {
        Index id = 0;
        copy_row(row_at(index_, first * index_.strides[0] + at[0], 1), array_row(&id), 1);
        if (id != skipped_ && (id < 0 || id >= limit_))
          return arguments.note(TENON_BAD_INDEX, first);
      }
    }
  }

 private:
  // The innermost axis, unless it is so short that the strides of a longer one cost less.
  Axis remove_run() {
    int chosen = outer.rank() - 1;
    for (int i = chosen - 1; i >= 0 && outer[chosen].extent < 8; --i) {
      if (outer[i].extent > outer[chosen].extent) chosen = i;
    }
    return outer.remove(chosen);
  }

  const Operand &values_, &index_, &table_;
  const Index limit_, step_;
  const std::optional<Index> skipped_;
  std::atomic<bool> met_bad_ = false;
};

// There are at least line_bytes.
void copy_lines(const std::byte* source, std::byte* target, Index bytes, const std::byte* next) {
  for (Index i = 0; i < bytes; i += line_bytes) {
    const Index first = std::min(i, bytes - line_bytes);
    __builtin_prefetch(next + first);
    std::memcpy(target + first, source + first, line_bytes);
  }
}

void add_lines(const float* values, float* target, Index n, const std::byte* next) {
  constexpr Index line = line_bytes / sizeof(float);
  Index first = 0;
  for (; first + line <= n; first += line, next += line_bytes) {
    __builtin_prefetch(next);
#pragma omp simd
    for (Index i = 0; i < line; ++i) target[first + i] += values[first + i];
  }
  for (; first < n; ++first) target[first] += values[first];
}

void take_rows(const Indexed& indexed, const Offsets& at, const Index* offsets, Index n) {
  const Index bytes = indexed.plain_bytes(), width = indexed.row.extent;
  indexed.for_rows(at, offsets, n, [&](std::byte* out, std::byte* table, const std::byte* next) {
    if (bytes >= line_bytes) return copy_lines(table, out, bytes, next);
    copy_row(indexed.table_row(table), indexed.values_row(out), width);
  });
  std::uint64_t zero = 0;
  for (Index i = 0; i < n; ++i) {
    if (offsets[i] != nowhere) continue;
    const Row out = indexed.values_row(indexed.values(at).from(i).data);
    copy_row({reinterpret_cast<std::byte*>(&zero), out.dtype, 0}, out, width);
  }
}

void take_each(const std::byte* table, const Index* offsets, Row out, Index n) {
  with_bits(out.dtype, [=]<typename Bits>(Bits) {
    for (Index i = 0; i < n; ++i) {
      out.as<Bits>()[i * out.stride] =
          offsets[i] == nowhere ? 0 : reinterpret_cast<const Bits*>(table)[offsets[i]];
    }
  });
}

template <typename Stored, typename Combine>
void put_with(Row values, const Index* offsets, std::byte* table, Index n, Combine combine) {
  for (Index i = 0; i < n; ++i) {
    if (offsets[i] == nowhere) continue;
    Stored& element = reinterpret_cast<Stored*>(table)[offsets[i]];
    element = combine(element, values.as<Stored>()[i * values.stride]);
  }
}

template <typename T>
T combine(Index kind, T old, T value) {
  if (kind == put_kind::add) return plus(old, value);
  if (kind == put_kind::multiply) return times(old, value);
  const bool wins = kind == put_kind::maximum ? beats<true>(value, old) : beats<false>(value, old);
  return wins ? value : old;
}

void put_each(Index kind, Row values, const Index* offsets, std::byte* table, Index n) {
  const auto put_as = [=]<typename T>(T) {
    put_with<T>(values, offsets, table, n, [=](T a, T b) { return combine(kind, a, b); });
  };
  const auto put_halves = [=](auto widen, auto narrow) {
    put_with<std::uint16_t>(values, offsets, table, n, [=](std::uint16_t a, std::uint16_t b) {
      return narrow(combine(kind, widen(a), widen(b)));
    });
  };
  if (kind == put_kind::set) {
    return with_bits(values.dtype, [=]<typename Bits>(Bits) {
      put_with<Bits>(values, offsets, table, n, [](Bits, Bits value) { return value; });
    });
  }
  switch (values.dtype) {
    case TENON_BOOL:
      return put_with<std::uint8_t>(values, offsets, table, n, [=](std::uint8_t a, std::uint8_t b) {
        return combine<int>(kind, a != 0, b != 0) != 0;
      });
    case TENON_U8:
      return put_as(std::uint8_t{});
    case TENON_I8:
      return put_as(std::int8_t{});
    case TENON_U16:
      return put_as(std::uint16_t{});
    case TENON_I16:
      return put_as(std::int16_t{});
    case TENON_U32:
      return put_as(std::uint32_t{});
    case TENON_I32:
      return put_as(std::int32_t{});
    case TENON_F16:
      return put_halves(hal::f16_to_float, hal::float_to_f16);
    case TENON_BF16:
      return put_halves(hal::bf16_to_float, hal::float_to_bf16);
    default:
      return with_working_type(values.dtype, put_as);
  }
}

void put_row(Index kind, Row values, Row target, Index n) {
  if (kind == put_kind::set) return copy_row(values, target, n);
  const bool adds_floats =
      kind == put_kind::add && hal::contains(hal::dtypes::floats, target.dtype);
  for (Index first = 0; first < n; first += run_length) {
    const Index count = std::min(run_length, n - first);
    const Row from = values.from(first), to = target.from(first);
    if (adds_floats) {
      RunBuffer addend, total;
      float* const result = staging(to, total);
      row_math().add(read(to, count, total), read(from, count, addend), result, count);
      write(result, to, count);
    } else {
      Index offsets[run_length];
      for (Index i = 0; i < count; ++i) offsets[i] = i * to.stride;
      put_each(kind, from, offsets, to.data, count);
    }
  }
}

// Each row of the table belongs to one thread, which keeps its updates in order.
void put_rows(Index kind, Indexed& indexed, tenon_dtype dtype) {
  const Strips strips{indexed.outer, indexed.inner, run_length};
  const Index bytes = indexed.plain_bytes(), width = indexed.row.extent;
  const bool copies = kind == put_kind::set && bytes >= line_bytes;
  const bool adds = kind == put_kind::add && dtype == TENON_F32 && bytes > 0;
  const auto move = [&](std::byte* values, std::byte* table, const std::byte* next) {
    if (copies) return copy_lines(values, table, bytes, next);
    if (!adds) return put_row(kind, indexed.values_row(values), indexed.table_row(table), width);
    add_lines(reinterpret_cast<float*>(values), reinterpret_cast<float*>(table), width, next);
  };
  // Threads would fight over the cache lines of short rows.
  const Index most = width < 4 * lane_unit ? 1 : indexed.count() / width;
  run_parts(parts_for(indexed.count(), most), [&](int part, int parts) {
    strips.visit(0, strips.count(), [&](const Offsets& at, Index n) {
      Index offsets[run_length];
      indexed.locate(at, n, offsets);
      for (Index i = 0; parts > 1 && i < n; ++i) {
        const auto hash = static_cast<std::uint64_t>(offsets[i]) * 0x9e3779b97f4a7c15U >> 32;
        if (std::cmp_not_equal(hash * parts >> 32, part)) offsets[i] = nowhere;
      }
      indexed.for_rows(at, offsets, n, move);
    });
  });
}

// Threads share out an axis other than the indexed one, so that their values never meet.
void put_elements(Index kind, Indexed& indexed, std::byte* table) {
  const auto room = [](const Axis& axis) { return axis.strides[in_table] != 0 ? axis.extent : 0; };
  int shared = -1;  // the inner axis
  Index most = room(indexed.inner) / lane_unit;
  for (int i = 0; i < indexed.outer.rank(); ++i) {
    if (room(indexed.outer[i]) > most) most = room(indexed.outer[shared = i]);
  }
  run_parts(parts_for(2 * indexed.count(), most), [&](int part, int parts) {
    Axes outer = indexed.outer;
    Axis inner = indexed.inner;
    Axis& own = shared < 0 ? inner : outer[shared];
    const auto [begin, end] = share(own.extent, part, parts);
    own.extent = end - begin;
    const Strips strips{outer, inner, run_length};
    strips.visit(0, strips.count(), [&, first = begin](Offsets at, Index n) {
      for (std::size_t i = 0; i < at.size(); ++i) at[i] += first * own.strides[i];
      Index offsets[run_length];
      indexed.locate(at, n, offsets);
      put_each(kind, indexed.values(at), offsets, table, n);
    });
  });
}

void take_by(const Arguments& arguments, const Operand& index, Index axis) {
  const Operand& table = arguments.operands[0];
  Indexed indexed(arguments.operands[2], index, table, axis, {});
  if (indexed.count() == 0) return;
  const Index width = std::clamp<Index>(16 * run_length / indexed.row.extent, 1, run_length);
  const Strips strips{indexed.outer, indexed.inner, width};
  const Index count = strips.count();
  for_ranges(count, indexed.count() / count + 16, [&](Index begin, Index end) {
    strips.visit(begin, end, [&](const Offsets& at, Index n) {
      Index offsets[run_length];
      indexed.locate(at, n, offsets);
      indexed.moves_rows ? take_rows(indexed, at, offsets, n)
                         : take_each(table.data, offsets, indexed.values(at), n);
    });
  });
  indexed.report(arguments);
}

void put_by(const Arguments& arguments, const Operand& index, Index axis, Index kind) {
  const Operand& table = arguments.operands[2];
  Indexed indexed(arguments.operands[0], index, table, axis, arguments.integer(0));
  if (indexed.count() == 0) return;
  indexed.moves_rows ? put_rows(kind, indexed, table.dtype)
                     : put_elements(kind, indexed, table.data);
  indexed.report(arguments);
}

}  // namespace

void take(const Arguments& arguments) {
  take_by(arguments, arguments.operands[1], arguments.attributes[0]);
}

void put(const Arguments& arguments) {
  put_by(arguments, arguments.operands[1], arguments.attributes[0], arguments.attributes[1]);
}

void gather(const Arguments& arguments) {
  const Operand& ids = arguments.operands[1];
  const Index strides[]{ids.strides[0], 0};
  take_by(arguments, {ids.data, ids.dtype, 2, arguments.operands[2].shape, strides}, 0);
}

void scatter(const Arguments& arguments) {
  const Operand& ids = arguments.operands[1];
  const Index strides[]{ids.strides[0], 0};
  put_by(arguments, {ids.data, ids.dtype, 2, arguments.operands[0].shape, strides}, 0,
         arguments.attributes[0] != 0 ? put_kind::add : put_kind::set);
}

}  // namespace tenon::cpu
