#include "tenon/buckets.hpp"

#include <algorithm>
#include <charconv>
#include <string>

#include "support/fail.hpp"
#include "tenon/progress_line.hpp"
#include "tenon/trace.hpp"

namespace tenon {
namespace {

constexpr std::int64_t most_linear_buckets = 65536;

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

}  // namespace

Buckets::Buckets(std::vector<std::int64_t> sizes) : sizes_(std::move(sizes)) {
  std::ranges::sort(sizes_);
  sizes_.erase(std::unique(sizes_.begin(), sizes_.end()), sizes_.end());
  if (!sizes_.empty() && sizes_.front() < 1) {
    detail::refuse("a bucket must be positive, not ", sizes_.front());
  }
}

Buckets Buckets::linear(std::int64_t least, std::int64_t step, std::int64_t most) {
  const std::string named = "linear buckets " + std::to_string(least) + ":" + std::to_string(step) +
                            ":" + std::to_string(most);
  if (least < 1 || step < 1 || most < least) {
    detail::refuse(named, " need a positive step, and 1 <= least <= most");
  }
  if ((most - least) / step > most_linear_buckets) {
    detail::refuse(named, " are too many; take a larger step");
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
  detail::refuse("cannot read the buckets '", text,
                 "'; write LEAST:STEP:MOST, a list such as 1,4,16, or off");
}

std::int64_t Buckets::fit(std::int64_t size) const {
  const auto bucket = std::ranges::lower_bound(sizes_, size);
  const std::int64_t padded = bucket == sizes_.end() ? size : *bucket;
  trace::padding(size, padded);
  return padded;
}

void warm_up(std::string_view label, const Buckets& buckets,
             const std::function<void(std::int64_t size)>& prepare) {
  ProgressLine line("warming up " + std::string(label) + ":");
  const std::vector<std::int64_t>& sizes = buckets.sizes();
  for (std::size_t number = 1; number <= sizes.size(); ++number) {
    const std::int64_t size = sizes[sizes.size() - number];
    line.show("bucket " + std::to_string(size) + " (" + std::to_string(number) + " of " +
              std::to_string(sizes.size()) + ")");
    prepare(size);
  }
}

}  // namespace tenon
