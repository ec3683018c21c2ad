// Keeping shapes few: sizes are padded up to buckets, and each bucket is compiled ahead of time.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "tenon/tensor.hpp"

namespace tenon {

class TENON_API Buckets {
 public:
  // No buckets: every size stays as it is.
  Buckets() = default;
  // Positive sizes, in any order.
  explicit Buckets(std::vector<std::int64_t> sizes);

  // Doubles from `least` while below `step`, goes on in multiples of `step`, and ends with `most`:
  // (1, 32, 100) gives 1, 2, 4, 8, 16, 32, 64, 96, 100.
  static Buckets linear(std::int64_t least, std::int64_t step, std::int64_t most);
  // "LEAST:STEP:MOST", a list such as "1,4,16", or "off".
  static Buckets parse(std::string_view text);

  // Ascending.
  const std::vector<std::int64_t>& sizes() const { return sizes_; }
  // The smallest bucket that holds `size`, or past the last one, `size` itself.
  std::int64_t fit(std::int64_t size) const;

 private:
  std::vector<std::int64_t> sizes_;
};

// A new contiguous tensor: `source`, which may be pinned, with `axis` grown to `extent` by `value`.
// If `source` is contiguous, what is compiled depends on the result's shape alone.
TENON_API Tensor pad(const Stream& stream, const Tensor& source, int axis, std::int64_t extent,
                     double value = 0);

// Booleans [lengths.size(), extent], true in the first `lengths[row]` places of each row. Apply it
// by selecting, since multiplying keeps NaN. It is an upload: make it outside a graph.
TENON_API Tensor padding_mask(const Stream& stream, const std::vector<std::int64_t>& lengths,
                              std::int64_t extent);

// Calls `prepare` with each bucket, largest first, so that scratch memory is taken once. If stderr
// is a terminal, it shows `label` and the progress. Follow the last one with Device::end_warmup.
TENON_API void warm_up(std::string_view label, const Buckets& buckets,
                       const std::function<void(std::int64_t size)>& prepare);

}  // namespace tenon
