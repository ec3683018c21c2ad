#include "operators/commands/recorder.hpp"

#include "operators/tensor/lifetime.hpp"
#include "runtime/submit/submit.hpp"

namespace tenon::detail {
namespace {

std::atomic<std::uint32_t> recorders_made{0};

}  // namespace

Recorder::Recorder() : id(recorders_made++ % UINT32_MAX + 1) {}

void Recorder::add(Recorded command) {
  for (const Recorded::Operand& operand : command.operands) {
    const Storage* const storage = operand.tensor ? state_of(operand.tensor).storage : nullptr;
    if (storage != nullptr && storage->capture != id && is_unbound(*storage)) {
      refuse_unbound(command.name);
    }
  }
  if (command.check && !is_in_own_span(*command.check)) command.check->span_depth = 0;
  command.site = hooks::site_within(own_depth());
  const std::scoped_lock lock(mutex_);
  if (!commands_) {
    fail(ErrorCode::invalid_state, command.name,
         " was queued while another thread ended the capture");
  }
  commands_->push_back(std::move(command));
}

bool Recorder::is_in_own_span(const CheckSite& check) const {
  return check.span_depth > own_depth();
}

std::vector<Recorded> Recorder::end() {
  const std::scoped_lock lock(mutex_);
  return *std::exchange(commands_, std::nullopt);
}

}  // namespace tenon::detail
