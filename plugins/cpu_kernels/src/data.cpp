// The operators that move elements.
#include "operators.hpp"

namespace tenon::cpu {
namespace {

void fill_row(Row row, Index n, std::uint64_t bits) {
  with_bits(row.dtype, [=]<typename Bits>(Bits) {
    const auto value = static_cast<Bits>(bits);
    if (row.stride == 1) {
      std::fill_n(row.as<Bits>(), n, value);
    } else {
      for (Index i = 0; i < n; ++i) row.as<Bits>()[i * row.stride] = value;
    }
  });
}

void add_row(Row source, Row target, Index n) {
  RunBuffer addend, total;
  for (Index i = 0; i < n; i += run_length) {
    const Index count = std::min(run_length, n - i);
    const Row place = target.from(i);
    float* const result = staging(place, total);
    row_math().add(read(place, count, total), read(source.from(i), count, addend), result, count);
    write(result, place, count);
  }
}

void copy_runs(const Operand& x, const Operand& out) {
  for_runs({x, out}, 1, [](const Row* rows, Index n, Index) { copy_row(rows[0], rows[1], n); });
}

// The axis along which the elements lie closest; -1 if they are all in one place.
int densest_axis(const Operand& x) {
  int best = -1;
  for (int axis = 0; axis < x.rank; ++axis) {
    if (x.shape[axis] < 2 || x.strides[axis] == 0) continue;
    if (best < 0 || x.strides[axis] <= x.strides[best]) best = axis;
  }
  return best;
}

constexpr Index strip_width = 64;

// A range of one axis of an operand, with that axis moved to the end.
struct Strip {
  Index shape[max_rank], strides[max_rank];
  Operand operand;

  Strip(const Operand& x, int axis, Index first, Index width)
      : operand{Row{x.data, x.dtype, x.strides[axis]}.from(first).data, x.dtype, x.rank, shape,
                strides} {
    std::copy_n(x.shape, x.rank, shape);
    std::copy_n(x.strides, x.rank, strides);
    shape[axis] = width;
    std::rotate(shape + axis, shape + axis + 1, shape + x.rank);
    std::rotate(strides + axis, strides + axis + 1, strides + x.rank);
  }
};

}  // namespace

void fill(const Arguments& arguments) {
  for_runs({arguments.operands[0]}, 1,
           [&](const Row* rows, Index n, Index) { fill_row(rows[0], n, arguments.integer(0)); });
}

void copy(const Arguments& arguments) {
  const Operand &x = arguments.operands[0], &out = arguments.operands[1];
  const int read_axis = densest_axis(x), write_axis = densest_axis(out);
  if (read_axis < 0 || read_axis == write_axis || out.shape[write_axis] < 2 * strip_width) {
    return copy_runs(x, out);
  }
  // A transposition. In narrow strips, each line that is read serves many runs before it is
  // evicted.
  const Index extent = out.shape[write_axis];
  Index count = 1;
  for (int axis = 0; axis < out.rank; ++axis) count *= out.shape[axis];
  for_items(divide_up(extent, strip_width), count / extent * strip_width * 2, [&](Index strip) {
    const Index first = strip * strip_width, width = std::min(strip_width, extent - first);
    copy_runs(Strip(x, write_axis, first, width).operand,
              Strip(out, write_axis, first, width).operand);
  });
}

void select(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  for_runs({operands[0], operands[1], operands[2], operands[3]}, 2,
           [](const Row* rows, Index n, Index) {
             const Row condition = rows[0], a = rows[1], b = rows[2], out = rows[3];
             with_bits(out.dtype, [=]<typename Bits>(Bits) {
               for (Index i = 0; i < n; ++i) {
                 const Bits yes = a.as<Bits>()[i * a.stride], no = b.as<Bits>()[i * b.stride];
                 const bool chosen = condition.as<std::uint8_t>()[i * condition.stride] != 0;
                 out.as<Bits>()[i * out.stride] = chosen ? yes : no;
               }
             });
           });
}

void gather(const Arguments& arguments) {
  const Operand &table = arguments.operands[0], &ids = arguments.operands[1],
                &out = arguments.operands[2];
  const Index count = ids.shape[0], width = out.shape[1];
  const auto is_bad = [&](Index id) { return id < 0 || id >= table.shape[0]; };
  for (Index n = 0; n < count; ++n) {
    if (is_bad(ids.at<std::int32_t>(n))) arguments.note(TENON_BAD_INDEX, n);
  }
  for_ranges(count, width + 16, [&](Index begin, Index end) {
    for (Index n = begin; n < end; ++n) {
      const Index id = ids.at<std::int32_t>(n);
      is_bad(id) ? fill_row(out.row(n), width, 0) : copy_row(table.row(id), out.row(n), width);
    }
  });
}

void scatter(const Arguments& arguments) {
  const Operand &rows = arguments.operands[0], &ids = arguments.operands[1],
                &table = arguments.operands[2];
  const Index count = ids.shape[0], width = table.shape[1], skip_id = arguments.integer(0);
  const auto is_bad = [&](Index id) { return id < 0 || id >= table.shape[0]; };
  for (Index n = 0; n < count; ++n) {
    const Index id = ids.at<std::int32_t>(n);
    if (id != skip_id && is_bad(id)) arguments.note(TENON_BAD_INDEX, n);
  }
  const auto put = arguments.attributes[0] != 0 ? add_row : copy_row;
  // Each row of the table belongs to one thread, which keeps its updates in order.
  run_parts(parts_for(count * (width + 16), count), [&](int part, int parts) {
    for (Index n = 0; n < count; ++n) {
      const Index id = ids.at<std::int32_t>(n);
      if (id != skip_id && !is_bad(id) && id % parts == part)
        put(rows.row(n), table.row(id), width);
    }
  });
}

}  // namespace tenon::cpu
