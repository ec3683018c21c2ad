// Padding a tensor up to its bucket.
#include <algorithm>
#include <numeric>

#include "support/fail.hpp"
#include "tenon/buckets.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace tenon {

Tensor pad(const Stream& stream, const Tensor& source, int axis, std::int64_t extent,
           double value) {
  const std::int64_t length = source.extent(axis);
  if (extent < length) {
    detail::refuse("pad: axis ", axis, " of ", source.shape(), " is already longer than ", extent);
  }
  trace::padding(length, extent);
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
      detail::refuse("padding_mask: row ", row, " has length ", lengths[row], ", outside 0 to ",
                     extent);
    }
    std::fill_n(flags.data() + row * extent, lengths[row], std::byte{1});
  }
  upload_bytes(stream, flags, mask);
  if (!lengths.empty())
    trace::padding(std::reduce(lengths.begin(), lengths.end()) / std::ssize(lengths), extent);
  return mask;
}

}  // namespace tenon
