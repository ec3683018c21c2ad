// Copying a patch of elements from one layout to another.
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd_map_patches.cpp"
#include <hwy/foreach_target.h>
// These follow foreach_target.h, which includes this file again for each instruction set.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "map_steps.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
struct Grid {
  T* data;
  Index stride, row_stride;

  T* at(Index row, Index column) const { return data + row * row_stride + column * stride; }
  Grid from(Index row, Index column) const { return {at(row, column), stride, row_stride}; }
  Grid transposed() const { return {data, row_stride, stride}; }
};

// With the longer side in the inner loop.
template <typename T>
HWY_NOINLINE void move_singly(Grid<T> source, Grid<T> target, Index width, Index rows) {
  if (width < 8 && rows > width)
    return move_singly(source.transposed(), target.transposed(), rows, width);
  for (Index row = 0; row < rows; ++row) {
    const T* from = source.at(row, 0);
    T* to = target.at(row, 0);
#pragma GCC unroll 4
    for (Index i = 0; i < width; ++i) to[i * target.stride] = from[i * source.stride];
  }
}

#if HWY_TARGET != HWY_SCALAR
template <typename T>
constexpr Index side = 16 / sizeof(T);

// The source's columns and the target's rows have no gaps. It moves squares, a vector wide.
template <typename T>
void transpose(Grid<T> source, Grid<T> target, Index width, Index rows) {
  constexpr Index n = side<T>;
  const hn::Full128<T> tag;
  const Index whole_width = width / n * n, whole_rows = rows / n * n;
  for (Index column = 0; column < whole_width; column += n) {
    for (Index row = 0; row < whole_rows; row += n) {
      hn::Vec128<T> lines[n], mixed[n];
      for (Index i = 0; i < n; ++i) lines[i] = hn::LoadU(tag, source.at(0, column + i) + row);
      for (Index done = 1; done < n; done *= 2) {
        for (Index i = 0; i < n / 2; ++i) {
          mixed[2 * i] = hn::InterleaveLower(tag, lines[i], lines[i + n / 2]);
          mixed[2 * i + 1] = hn::InterleaveUpper(tag, lines[i], lines[i + n / 2]);
        }
        for (Index i = 0; i < n; ++i) lines[i] = mixed[i];
      }
      for (Index i = 0; i < n; ++i) hn::StoreU(lines[i], tag, target.at(row + i, 0) + column);
    }
  }
  if (whole_width < width) {
    move_singly(source.from(0, whole_width), target.from(0, whole_width), width - whole_width,
                rows);
  }
  if (whole_rows < rows) {
    move_singly(source.from(whole_rows, 0), target.from(whole_rows, 0), whole_width,
                rows - whole_rows);
  }
}

// The rows are copies of the source's, or with `Repeats` of its first elements. Each row's last
// vector overlaps the one before it.
template <bool Repeats, typename T, typename Tag>
HWY_INLINE void move_rows(Tag tag, Grid<T> source, Grid<T> target, Index width, Index rows) {
  const auto lanes = static_cast<Index>(hn::Lanes(tag));
  for (Index row = 0; row < rows; ++row) {
    const T* const from = source.at(row, 0);
    T* const to = target.at(row, 0);
    const auto first = hn::Set(tag, *from);
    for (Index i = 0; i < width - lanes; i += lanes) {
      hn::StoreU(Repeats ? first : hn::LoadU(tag, from + i), tag, to + i);
    }
    hn::StoreU(Repeats ? first : hn::LoadU(tag, from + width - lanes), tag, to + width - lanes);
  }
}

template <bool Repeats, typename T>
void move_rows(Grid<T> source, Grid<T> target, Index width, Index rows) {
  const hn::ScalableTag<T> widest;
  if (width >= static_cast<Index>(hn::Lanes(widest)))
    return move_rows<Repeats>(widest, source, target, width, rows);
  move_rows<Repeats>(hn::Full128<T>{}, source, target, width, rows);
}
#endif

template <typename T>
void move(const Patch& from, const Patch& to, Index width, Index rows) {
  const Grid<T> source{reinterpret_cast<T*>(from.data), from.stride, from.row_stride};
  const Grid<T> target{reinterpret_cast<T*>(to.data), to.stride, to.row_stride};
#if HWY_TARGET != HWY_SCALAR
  if (target.stride == 1 && width >= side<T>) {
    if (source.stride == 1) return move_rows<false>(source, target, width, rows);
    if (source.stride == 0) return move_rows<true>(source, target, width, rows);
    if (source.row_stride == 1 && rows >= side<T>) return transpose(source, target, width, rows);
  }
#endif
  move_singly(source, target, width, rows);
}

}  // namespace

void move_elements(const Patch& source, const Patch& target, Index width, Index rows, int size) {
  if (size == 1) return move<std::uint8_t>(source, target, width, rows);
  if (size == 2) return move<std::uint16_t>(source, target, width, rows);
  if (size == 4) return move<std::uint32_t>(source, target, width, rows);
  move<std::uint64_t>(source, target, width, rows);
}

void stream_lines(const std::byte* source, std::byte* target, Index bytes) {
  constexpr Index line = 64;
  const hn::ScalableTag<std::uint8_t> tag;
  const Index head = std::min<Index>(bytes, -reinterpret_cast<std::uintptr_t>(target) % line);
  const Index end = head + (bytes - head) / line * line;
  if (head != 0) std::memcpy(target, source, head);
  for (Index i = head; i < end; i += hn::Lanes(tag)) {
    hn::Stream(hn::LoadU(tag, reinterpret_cast<const std::uint8_t*>(source + i)), tag,
               reinterpret_cast<std::uint8_t*>(target + i));
  }
  if (end != bytes) std::memcpy(target + end, source + end, bytes - end);
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(move_elements);
HWY_EXPORT(stream_lines);

void move_patch(const Patch& source, const Patch& target, Index width, Index rows, int size) {
  HWY_DYNAMIC_DISPATCH(move_elements)(source, target, width, rows, size);
}

void stream_bytes(const std::byte* source, std::byte* target, Index bytes) {
  HWY_DYNAMIC_DISPATCH(stream_lines)(source, target, bytes);
}

void finish_streaming() { hwy::FlushStream(); }

}  // namespace tenon::cpu
#endif
