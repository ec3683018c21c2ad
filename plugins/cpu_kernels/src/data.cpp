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

}  // namespace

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
