// Work that the host does in a stream's place, such as an operator that only a CPU library has.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "tenon/tensor.hpp"

namespace tenon {

// It uses the stream through the public API, and may wait for it. It reaches tensors only through
// its arguments, since a graph gives it views of its own.
using HostWork = std::function<void(const Stream&, std::span<const Tensor> reads,
                                    std::span<const Tensor> writes)>;

// Calls `work`, counted and profiled as a host step. In a capture, it records that each replay is
// to call `work` at this place. For device memory that `work` needs, pass a new tensor in `writes`:
// a replay then has that memory before it begins.
TENON_API void host_step(const Stream& stream, std::string_view name,
                         const std::vector<Tensor>& reads, const std::vector<Tensor>& writes,
                         HostWork work);

// Calls `work`, in which a framework runs its own operator `name` on the CPU for want of a kernel.
// It is counted, logged and profiled as Tenon's own fallbacks are, with `reason` and the operands'
// `shapes`. It throws instead under TENON_FALLBACK=error, and in a capture.
TENON_API void host_fallback(const Stream& stream, std::string_view name, std::string_view reason,
                             const std::function<void()>& work, std::string_view shapes = {});

}  // namespace tenon
