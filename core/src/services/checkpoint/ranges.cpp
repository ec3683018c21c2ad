#include "services/checkpoint/ranges.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "operators/transfer/file_access.hpp"
#include "tenon/error.hpp"
#include "tenon/hal/dtype.hpp"
#include "tenon/transfer.hpp"

namespace tenon::checkpoint {
namespace {

// Elements cast at a time. With a block, and the copy's pinned staging, it bounds a thread's
// memory.
constexpr std::size_t cast_run = 512 << 10;

bool is_castable(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32 || dtype == DType::f64;
}

std::size_t element_bytes(DType dtype) { return static_cast<std::size_t>(dtype_bits(dtype)) / 8; }

template <std::uint16_t (*narrow)(float), float (*widen)(std::uint16_t)>
struct Half {
  Half() = default;
  explicit Half(double value) : bits(narrow(static_cast<float>(value))) {}
  explicit operator double() const { return widen(bits); }

  std::uint16_t bits;
};

template <typename Float>
bool is_infinite(Float value) {
  if constexpr (std::is_floating_point_v<Float>) {
    return std::isinf(value);
  } else {
    return (value.bits & 0x7fff) == Float(INFINITY).bits;
  }
}

[[noreturn, gnu::cold]] void refuse_overflow(double value, DType to) {
  std::array<char, 32> text{};
  std::to_chars(text.data(), text.data() + text.size() - 1, value, std::chars_format::general, 7);
  refuse("its value " + std::string(text.data()) + " would become infinite as " +
         std::string(dtype_name(to)) + "; cast it to a dtype with a wider range");
}

template <typename Body>
void with_float_type(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::f16:
      return body(Half<hal::float_to_f16, hal::f16_to_float>{});
    case DType::bf16:
      return body(Half<hal::float_to_bf16, hal::bf16_to_float>{});
    case DType::f32:
      return body(0.0F);
    default:
      return body(0.0);
  }
}

void cast_elements(std::span<const std::byte> source, DType from, std::byte* target, DType to) {
  with_float_type(from, [&]<typename From>(From) {
    with_float_type(to, [&]<typename To>(To) {
      for (std::size_t i = 0; i < source.size() / sizeof(From); ++i) {
        From value;
        std::memcpy(&value, source.data() + i * sizeof(From), sizeof(From));
        const auto result = static_cast<To>(static_cast<double>(value));
        if (is_infinite(result) && !is_infinite(value))
          refuse_overflow(static_cast<double>(value), to);
        std::memcpy(target + i * sizeof(To), &result, sizeof(To));
      }
    });
  });
}

using ShowView = std::function<void(const Tensor& view, std::size_t position)>;

// Covers the row-major elements [begin, end) of `tensor` with a few views, in order.
void cover_elements(const Tensor& tensor, std::int64_t begin, std::int64_t end,
                    const std::function<void(const Tensor&)>& show) {
  const std::int64_t row = tensor.element_count() / tensor.extent(0);
  while (begin < end) {
    const std::int64_t index = begin / row;
    if (begin % row == 0 && end - begin >= row) {
      show(tensor.slice(0, index, end / row));
      begin = end / row * row;
    } else {
      const std::int64_t stop = std::min(end, (index + 1) * row);
      cover_elements(tensor.select(0, index), begin - index * row, stop - index * row, show);
      begin = stop;
    }
  }
}

// Likewise for a range of its packed bytes, with each view's position in that range.
void cover_bytes(const Tensor& tensor, std::uint64_t offset, std::size_t bytes,
                 const ShowView& show) {
  const Tensor whole = tensor.is_contiguous() ? tensor.view({-1}).view_as(DType::u8) : tensor;
  const std::size_t size = element_bytes(whole.dtype());
  std::size_t position = 0;
  cover_elements(whole, static_cast<std::int64_t>(offset / size),
                 static_cast<std::int64_t>((offset + bytes) / size), [&](const Tensor& view) {
                   show(view, position);
                   position += view.byte_count();
                 });
}

}  // namespace

void check_cast(DType dtype) {
  if (is_castable(dtype)) return;
  throw Error(ErrorCode::invalid_argument, "a checkpoint casts to f16, bf16, f32 or f64, not to " +
                                               std::string(dtype_name(dtype)));
}

DType cast_dtype(DType dtype, std::optional<DType> cast) {
  return is_castable(dtype) ? cast.value_or(dtype) : dtype;
}

void swap_byte_order(std::span<std::byte> elements, DType dtype) {
  const std::size_t size = dtype == DType::c64 ? 4 : element_bytes(dtype);
  for (std::size_t i = 0; i < elements.size(); i += size) {
    std::reverse(elements.data() + i, elements.data() + i + size);
  }
}

void upload_range(const Stream& stream, std::span<const std::byte> bytes, DType stored,
                  const Tensor& target, std::uint64_t offset, Scratch& scratch) {
  if (stored == target.dtype()) {
    cover_bytes(target, offset, bytes.size(), [&](const Tensor& view, std::size_t position) {
      upload_bytes(stream, bytes.subspan(position, view.byte_count()), view);
    });
    return;
  }
  const std::size_t from = element_bytes(stored);
  const std::size_t to = element_bytes(target.dtype());
  for (std::size_t done = 0; done < bytes.size(); done += cast_run * from) {
    const auto run = bytes.subspan(done, std::min(cast_run * from, bytes.size() - done));
    const std::span<std::byte> converted = scratch.converted(run.size() / from * to);
    cast_elements(run, stored, converted.data(), target.dtype());
    upload_range(stream, converted, target.dtype(), target, (offset + done) / from * to, scratch);
  }
}

void download_range(const Stream& stream, const Tensor& source, std::uint64_t offset, DType stored,
                    std::span<std::byte> bytes, Scratch& scratch) {
  if (stored == source.dtype()) {
    cover_bytes(source, offset, bytes.size(), [&](const Tensor& view, std::size_t position) {
      detail::take_bytes(stream, view, bytes.subspan(position, view.byte_count()),
                         /*as_wait=*/false);
    });
    return;
  }
  const std::size_t from = element_bytes(source.dtype());
  const std::size_t to = element_bytes(stored);
  for (std::size_t done = 0; done < bytes.size(); done += cast_run * to) {
    const std::span<std::byte> run =
        scratch.converted(std::min(cast_run, (bytes.size() - done) / to) * from);
    download_range(stream, source, (offset + done) / to * from, source.dtype(), run, scratch);
    cast_elements(run, source.dtype(), bytes.data() + done, stored);
  }
}

}  // namespace tenon::checkpoint
