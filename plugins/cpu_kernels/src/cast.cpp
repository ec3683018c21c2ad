// Copying a row from any dtype to any other, with the steps of `map`.
#include "map_steps.hpp"
#include "rows.hpp"

namespace tenon::cpu {
namespace {

constexpr Index cast_length = 512;

void move_row(Row source, Row target, Index n) {
  move_patch({source.data, source.stride}, {target.data, target.stride}, n, 1,
             hal::element_size(source.dtype));
}

// Each pass but the last goes into a buffer.
void cast_run(Row source, Row target, Index n) {
  alignas(64) std::byte buffers[2][cast_length * 8];
  for (int pass = 0; source.dtype != target.dtype; ++pass) {
    Row next{buffers[pass % 2], source.dtype, 1};
    if (source.stride != 1) {
      move_row(source, next, n);
    } else {
      next.dtype = first_conversion(source.dtype, target.dtype);
      if (next.dtype == target.dtype && target.stride == 1) next = target;
      conversion_step(source.dtype, next.dtype)(source.data, nullptr, next.data, n, nullptr, 0);
    }
    source = next;
  }
  if (source.data != target.data) move_row(source, target, n);
}

}  // namespace

void copy_row(Row source, Row target, Index n) {
  if (source.dtype != target.dtype) {
    for (Index i = 0; i < n; i += cast_length) {
      cast_run(source.from(i), target.from(i), std::min(cast_length, n - i));
    }
  } else if (source.stride == 1 && target.stride == 1) {
    std::copy_n(source.data, n * hal::element_size(source.dtype), target.data);
  } else {
    move_row(source, target, n);
  }
}

}  // namespace tenon::cpu
