#include "operators/commands/host_step.hpp"

#include "runtime/device/device_state.hpp"
#include "runtime/submit/capture.hpp"

namespace tenon {
namespace detail {

Recorded make_step(std::string_view name, const std::vector<Tensor>& reads,
                   const std::vector<Tensor>& writes, HostWork work) {
  Recorded command{.kind = Recorded::Kind::host_step, .name = std::string(name)};
  for (const Tensor& tensor : reads) command.operands.emplace_back(&state_of(tensor), true, false);
  for (const Tensor& tensor : writes) command.operands.emplace_back(&state_of(tensor), true, true);
  command.step = [work = std::move(work), count = reads.size()](const Stream& on,
                                                                const Recorded& self) {
    std::vector<Tensor> tensors;
    for (const Recorded::Operand& operand : self.operands) tensors.push_back(operand.tensor);
    work(on, std::span(tensors).first(count), std::span(tensors).subspan(count));
  };
  return command;
}

Recorded make_counted_step(std::string_view name, const std::vector<Tensor>& reads,
                           const std::vector<Tensor>& writes, HostWork work) {
  return make_step(name, reads, writes,
                   [work = std::move(work), name = std::string(name)](
                       const Stream& on, std::span<const Tensor> in, std::span<const Tensor> out) {
                     const auto traced = hooks::host_step(name);
                     ++owner_of(on).device->counters.host_steps;
                     work(on, in, out);
                   });
}

void run_or_record(const Stream& stream, Recorded step) {
  const StreamOwner& owner = owner_of(stream);
  owner.device->driver.require_usable();
  if (const auto recorder = recorder_for(owner, step.name)) return recorder->add(std::move(step));
  step.step(stream, step);
}

}  // namespace detail

void host_step(const Stream& stream, std::string_view name, const std::vector<Tensor>& reads,
               const std::vector<Tensor>& writes, HostWork work) {
  if (!work) detail::refuse("host_step needs a function for '", name, "'");
  detail::Recorded step = detail::make_counted_step(name, reads, writes, std::move(work));
  step.opaque = true;
  detail::run_or_record(stream, std::move(step));
}

}  // namespace tenon
