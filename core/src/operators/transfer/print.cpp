#include <cerrno>
#include <cstdio>
#include <cstring>

#include "operators/commands/host_step.hpp"
#include "operators/tensor/room.hpp"
#include "operators/transfer/elements.hpp"
#include "runtime/device/background.hpp"
#include "runtime/stream/host_access.hpp"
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
  auto show = [head, cut, sink,
               values = download_first_values(stream, tensor)](const std::exception_ptr& error) {
    const TensorState& state = state_of(values);
    std::string line = head + (error ? "(lost)" : "[");
    for (std::int64_t i = 0; !error && i < state.count; ++i) {
      const std::byte* const element = state.storage->address + i * dtype_bits(state.dtype) / 8;
      line += (i == 0 ? "" : ", ") + format_element(element, state.dtype);
    }
    if (!error) line += cut ? ", ...]" : "]";
    if (!error) {
      const Findings findings = wait_for_access(*state.storage, false, hooks::WaitCause::host_read);
      if (!findings.empty()) line += " (from bad data: " + findings.front()->message + ")";
    }
    if (sink) return sink(line);
    line += '\n';
    if (std::fwrite(line.data(), 1, line.size(), stdout) != line.size() ||
        std::fflush(stdout) != 0) {
      fail(ErrorCode::io, "print cannot write to standard output: ", std::strerror(errno));
    }
  };
  add_callback(stream, std::move(show), /*hears_of_bad_data=*/false);
}

}  // namespace
}  // namespace detail

void print(const Stream& stream, std::string_view message, const Tensor& tensor,
           detail::Sink sink) {
  using namespace detail;
  const bool has_sink = static_cast<bool>(sink);
  Recorded step =
      make_step("print", {tensor}, {},
                [message = std::string(message), sink = std::move(sink)](
                    const Stream& on, std::span<const Tensor> in, std::span<const Tensor>) {
                  queue_print(on, message, in[0], sink);
                });
  step.opaque = has_sink;
  step.scalars = {{.integer = static_cast<std::int64_t>(std::hash<std::string_view>{}(message))}};
  step.try_room = [](const Stream& on, const Recorded&) {
    Room::keep(empty_pinned(on.device(), {values_shown}, DType::f64));
  };
  run_or_record(stream, std::move(step));
}

}  // namespace tenon
