#include "tenon/buckets.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <string>

#include "tenon/transfer.hpp"

namespace tenon {
namespace {

constexpr std::int64_t most_linear_buckets = 65536;

[[noreturn]] void refuse(const std::string& message) {
  throw Error(ErrorCode::invalid_argument, message);
}

// Empty unless `text` is whole numbers between separators.
std::vector<std::int64_t> split_numbers(std::string_view text, char separator) {
  std::vector<std::int64_t> numbers;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data();; ++next) {
    while (next != end && *next == ' ') ++next;
    const auto [stop, error] = std::from_chars(next, end, numbers.emplace_back());
    if (error != std::errc{} || (stop != end && *stop != separator)) return {};
    if (stop == end) return numbers;
    next = stop;
  }
}

// A line on the terminal that is rewritten in place, and wiped at the end.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { show({}); }

  void show(const std::string& text) const {
    if (terminal_) std::fprintf(stderr, "\r\033[K%s", text.c_str());
  }

 private:
  bool terminal_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace

Buckets::Buckets(std::vector<std::int64_t> sizes) : sizes_(std::move(sizes)) {
  std::ranges::sort(sizes_);
  sizes_.erase(std::unique(sizes_.begin(), sizes_.end()), sizes_.end());
  if (!sizes_.empty() && sizes_.front() < 1) {
    refuse("a bucket must be positive, not " + std::to_string(sizes_.front()));
  }
}

Buckets Buckets::linear(std::int64_t least, std::int64_t step, std::int64_t most) {
  const std::string named = "linear buckets " + std::to_string(least) + ":" + std::to_string(step) +
                            ":" + std::to_string(most);
  if (least < 1 || step < 1 || most < least) {
    refuse(named + " need a positive step, and 1 <= least <= most");
  }
  if ((most - least) / step > most_linear_buckets) {
    refuse(named + " are too many; take a larger step");
  }
  std::vector<std::int64_t> sizes{least};
  for (std::int64_t size = least; size < most;) {
    const std::int64_t to_next_step = step - size % step;
    size += std::min({size, to_next_step, most - size});
    sizes.push_back(size);
  }
  return Buckets(std::move(sizes));
}

Buckets Buckets::parse(std::string_view text) {
  if (text == "off") return {};
  if (auto sizes = split_numbers(text, ','); !sizes.empty()) return Buckets(std::move(sizes));
  if (const auto parts = split_numbers(text, ':'); parts.size() == 3) {
    return linear(parts[0], parts[1], parts[2]);
  }
  refuse("cannot read the buckets '" + std::string(text) +
         "'; write LEAST:STEP:MOST, a list such as 1,4,16, or off");
}

std::int64_t Buckets::fit(std::int64_t size) const {
  const auto bucket = std::ranges::lower_bound(sizes_, size);
  return bucket == sizes_.end() ? size : *bucket;
}

Tensor pad(const Stream& stream, const Tensor& source, int axis, std::int64_t extent,
           double value) {
  const std::int64_t length = source.extent(axis);
  if (extent < length) {
    refuse("pad: axis " + std::to_string(axis) + " of " + to_string(source.shape()) +
           " is already longer than " + std::to_string(extent));
  }
  const auto place = static_cast<std::size_t>(axis < 0 ? axis + source.rank() : axis);
  Shape shape = source.shape();
  shape[place] = extent;
  // Filled even if nothing is added, so that warming up with a full bucket compiles the fill.
  Tensor padded = full(stream, shape, value, source.dtype());
  if (source.element_count() == 0) return padded;
  if (!source.is_contiguous() || !stream.device().has(Trait::compiles_per_shape)) {
    copy(stream, source, padded.slice(axis, 0, length));
    return padded;
  }
  // A strided copy would be compiled for this length; copies of contiguous runs need no kernel.
  std::int64_t runs = 1;
  for (std::size_t outer = 0; outer < place; ++outer) runs *= shape[outer];
  const Tensor from = source.view({runs, -1});
  const Tensor to = padded.view({runs, -1}).slice(1, 0, from.extent(1));
  for (std::int64_t run = 0; run < runs; ++run) {
    copy(stream, from.select(0, run), to.select(0, run));
  }
  return padded;
}

Tensor padding_mask(const Stream& stream, const std::vector<std::int64_t>& lengths,
                    std::int64_t extent) {
  Tensor mask = empty(stream, {std::ssize(lengths), extent}, DType::boolean);
  std::vector<std::byte> flags(mask.byte_count());
  for (std::size_t row = 0; row < lengths.size(); ++row) {
    if (lengths[row] < 0 || lengths[row] > extent) {
      refuse("padding_mask: row " + std::to_string(row) + " has length " +
             std::to_string(lengths[row]) + ", outside 0 to " + std::to_string(extent));
    }
    std::fill_n(flags.data() + row * extent, lengths[row], std::byte{1});
  }
  upload_bytes(stream, flags, mask);
  return mask;
}

void warm_up(std::string_view label, const Buckets& buckets,
             const std::function<void(std::int64_t size)>& prepare) {
  const ProgressLine line;
  const std::vector<std::int64_t>& sizes = buckets.sizes();
  for (std::size_t number = 1; number <= sizes.size(); ++number) {
    const std::int64_t size = sizes[sizes.size() - number];
    line.show("warming up " + std::string(label) + ": bucket " + std::to_string(size) + " (" +
              std::to_string(number) + " of " + std::to_string(sizes.size()) + ")");
    prepare(size);
  }
}

}  // namespace tenon
