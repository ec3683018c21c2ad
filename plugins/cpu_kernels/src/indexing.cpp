// `take` and `put`. Where the index is the same along the inner axis, they move whole rows.
#include "tenon/hal/operators/indexing.hpp"

#include <atomic>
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
constexpr Index row_piece = 4 * run_length;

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
    for (int i = 0; i < index.rank; ++i) {
      outer.add({index.shape[i],
                 {values.strides[i], index.strides[i], i == axis ? 0 : table.strides[i]}});
    }
    outer.follow(in_values);
    // Short runs cost more than the strides of a long one.
    int chosen = outer.rank() - 1;
    for (int i = chosen - 1; i >= 0 && outer[chosen].extent < 8; --i) {
      if (outer[i].extent > outer[chosen].extent) chosen = i;
    }
    inner = outer.remove(chosen);
  }

  Axes outer;
  Axis inner;

  Index count() const { return outer.count() * inner.extent; }
  bool moves_rows() const { return inner.strides[in_index] == 0 && inner.strides[in_table] != 0; }
  Index width() const { return moves_rows() ? row_piece : run_length; }

  Row values(const Offsets& at) const {
    return row_at(values_, at[in_values], inner.strides[in_values]);
  }
  Row table_row(Index offset) const { return row_at(table_, offset, inner.strides[in_table]); }

  // The offset in the table of a strip's first element, or `nowhere`.
  Index locate_row(const Offsets& at) { return locate(id_at(at[in_index]), at[in_table]); }

  // The same for each element.
  void locate_each(const Offsets& at, Index n, Index* offsets) {
    const auto locate_all = [&, first = at[in_table], step = inner.strides[in_table],
                             stride = inner.strides[in_index]](const auto* ids) {
      for (Index i = 0; i < n; ++i) offsets[i] = locate(ids[i * stride], first + i * step);
    };
    const Row ids = row_at(index_, at[in_index], 1);
    ids.dtype == TENON_I32 ? locate_all(ids.as<std::int32_t>()) : locate_all(ids.as<Index>());
  }

  // Notes the first bad index, if one was met.
  void report(const Arguments& arguments) const {
    if (!met_bad_) return;
    Axes rest;
    for (int i = 1; i < index_.rank; ++i) {
      if (index_.strides[i] != 0) rest.add({index_.shape[i], {index_.strides[i]}});
    }
    for (Index row = 0; row < index_.shape[0]; ++row) {
      Cursor at(rest, 0);
      for (Index left = rest.count(); left > 0; --left, at.next()) {
        const Index id = id_at(row * index_.strides[0] + at[0]);
        if (id != skipped_ && !in_range(id)) return arguments.note(TENON_BAD_INDEX, row);
      }
    }
  }

 private:
  bool in_range(Index id) const { return id >= 0 && id < limit_; }

  Index id_at(Index offset) const {
    const Row id = row_at(index_, offset, 1);
    return id.dtype == TENON_I32 ? *id.as<std::int32_t>() : *id.as<Index>();
  }

  Index locate(Index id, Index offset) {
    if (id == skipped_) return nowhere;
    if (in_range(id)) return offset + id * step_;
    met_bad_.store(true, std::memory_order_relaxed);
    return nowhere;
  }

  const Operand &values_, &index_, &table_;
  const Index limit_, step_;
  const std::optional<Index> skipped_;
  std::atomic<bool> met_bad_ = false;
};

// Holds each row back until the next is known. The hardware cannot guess where in the table that
// one lies, so it is fetched meanwhile.
template <typename Move>
class RowsAhead {
 public:
  explicit RowsAhead(Move move) : move_(move) {}

  void add(Row table, Row values, Index n) {
    const Index bytes = std::min<Index>(n * hal::element_size(table.dtype), 512);
    for (Index byte = 0; table.stride == 1 && byte < bytes; byte += 64) {
      __builtin_prefetch(table.data + byte);
    }
    finish();
    table_ = table;
    values_ = values;
    n_ = n;
  }

  void finish() {
    if (n_ > 0) move_(table_, values_, std::exchange(n_, 0));
  }

 private:
  Move move_;
  Row table_{}, values_{};
  Index n_ = 0;
};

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
void put_rows(Index kind, Indexed& indexed) {
  const Strips strips{indexed.outer, indexed.inner, indexed.width()};
  const Index count = strips.count();
  const Index most = indexed.inner.extent < lane_unit ? 1 : count;
  run_parts(parts_for(indexed.count(), most), [&](int part, int parts) {
    RowsAhead rows([=](Row table, Row values, Index n) { put_row(kind, values, table, n); });
    strips.visit(0, count, [&](const Offsets& at, Index n) {
      const Index offset = indexed.locate_row(at);
      const std::uint64_t hash = static_cast<std::uint64_t>(offset) * 0x9e3779b97f4a7c15U >> 32;
      if (offset == nowhere || std::cmp_not_equal(hash * parts >> 32, part)) return;
      rows.add(indexed.table_row(offset), indexed.values(at), n);
    });
    rows.finish();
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
      indexed.locate_each(at, n, offsets);
      put_each(kind, indexed.values(at), offsets, table, n);
    });
  });
}

}  // namespace

void take(const Arguments& arguments) {
  const Operand& table = arguments.operands[0];
  Indexed indexed(arguments.operands[2], arguments.operands[1], table, arguments.attributes[0], {});
  if (indexed.count() == 0) return;
  const Strips strips{indexed.outer, indexed.inner, indexed.width()};
  const Index count = strips.count();
  for_ranges(count, indexed.count() / count + 16, [&](Index begin, Index end) {
    RowsAhead rows(copy_row);
    strips.visit(begin, end, [&](const Offsets& at, Index n) {
      const Row out = indexed.values(at);
      if (!indexed.moves_rows()) {
        Index offsets[run_length];
        indexed.locate_each(at, n, offsets);
        take_each(table.data, offsets, out, n);
      } else if (const Index offset = indexed.locate_row(at); offset != nowhere) {
        rows.add(indexed.table_row(offset), out, n);
      } else {
        std::uint64_t zero = 0;
        copy_row({reinterpret_cast<std::byte*>(&zero), out.dtype, 0}, out, n);
      }
    });
    rows.finish();
  });
  indexed.report(arguments);
}

void put(const Arguments& arguments) {
  const Operand& table = arguments.operands[2];
  const Index kind = arguments.attributes[1];
  Indexed indexed(arguments.operands[0], arguments.operands[1], table, arguments.attributes[0],
                  arguments.integer(0));
  if (indexed.count() == 0) return;
  indexed.moves_rows() ? put_rows(kind, indexed) : put_elements(kind, indexed, table.data);
  indexed.report(arguments);
}

}  // namespace tenon::cpu
