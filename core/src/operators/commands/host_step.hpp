// Work that the host does in a stream's place. It is several commands and a wait, so it stays
// outside `submit`.
#pragma once

#include "operators/commands/recorder.hpp"
#include "tenon/host_step.hpp"

namespace tenon::detail {

Recorded make_step(std::string_view name, const std::vector<Tensor>& reads,
                   const std::vector<Tensor>& writes, HostWork work);

// The same for work that the caller waits for, which is counted and traced as a host step.
Recorded make_counted_step(std::string_view name, const std::vector<Tensor>& reads,
                           const std::vector<Tensor>& writes, HostWork work);

// Does the step; or, in a capture, records that each replay is to do it.
void run_or_record(const Stream& stream, Recorded step);

}  // namespace tenon::detail
