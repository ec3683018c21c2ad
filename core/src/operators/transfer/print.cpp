#include <cstdio>

#include "operators/transfer/elements.hpp"
#include "runtime/stream/capture.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace detail {
namespace {

constexpr std::int64_t values_shown = 8;

using Sink = std::function<void(const std::string&)>;

// Queues plain copies of the first values, so that printing needs no kernel.
Tensor download_first_values(const Stream& stream, const Tensor& whole) {
  const Tensor source = dtype_bits(whole.dtype()) < 8 ? whole.view({-1}).view_as(DType::u8) : whole;
  const std::int64_t count = std::min(source.element_count(), values_shown);
  if (source.is_contiguous()) return download(stream, source.view({-1}).slice(0, 0, count));
  Tensor values = empty_pinned(stream.device(), {count}, source.dtype());
  for (std::int64_t i = 0; i < count; ++i) {
    Tensor element = source;
    for (std::int64_t rest = i; element.rank() > 0;) {
      const std::int64_t extent = element.extent(-1);
      element = element.select(-1, rest % extent);
      rest /= extent;
    }
    copy(stream, element, values.select(0, i));
  }
  return values;
}

void queue_print(const Stream& stream, const std::string& message, const Tensor& tensor,
                 const Sink& sink) {
  const std::string head =
      concat(message, ": ", tensor.device().name(), " ", describe(state_of(tensor)), " ");
  const bool cut = tensor.element_count() > values_shown;
  stream.on_completion([head, cut, sink, values = download_first_values(stream, tensor)](
                           const std::exception_ptr& error) {
    const TensorState& state = state_of(values);
    std::string line = head + (error ? "(lost)" : "[");
    for (std::int64_t i = 0; !error && i < state.count; ++i) {
      const std::byte* const element = state.storage->address + i * dtype_bits(state.dtype) / 8;
      line += (i == 0 ? "" : ", ") + format_element(element, state.dtype);
    }
    if (!error) line += cut ? ", ...]" : "]";
    if (sink) return sink(line);
    line += '\n';
    std::fwrite(line.data(), 1, line.size(), stdout);
    std::fflush(stdout);
  });
}

}  // namespace
}  // namespace detail

void print(const Stream& stream, std::string_view message, const Tensor& tensor,
           detail::Sink sink) {
  detail::run_or_record(stream, "print", {tensor}, {},
                        [message = std::string(message), sink = std::move(sink)](
                            const Stream& on, std::span<const Tensor> in, std::span<const Tensor>) {
                          detail::queue_print(on, message, in[0], sink);
                        });
}

}  // namespace tenon
