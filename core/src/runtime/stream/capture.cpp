#include "runtime/stream/capture.hpp"

#include "support/fail.hpp"

namespace tenon::detail {

CaptureScope::CaptureScope(const Stream& stream, Recorder& recorder) : stream_(stream) {
  const StreamOwner& owner = owner_of(stream);
  const Lock lock = owner.device->lock(owner.state);
  if (!owner.state.recorders.emplace(std::this_thread::get_id(), &recorder).second) {
    fail(ErrorCode::invalid_state, "stream '", owner.name, "' of ", owner.device->driver.name,
         " is being captured already");
  }
}

CaptureScope::~CaptureScope() {
  const StreamOwner& owner = owner_of(stream_);
  const Lock lock(owner.device->mutex);
  owner.state.recorders.erase(std::this_thread::get_id());
}

Recorder* recorder_of(const Stream& stream) {
  const StreamOwner& owner = owner_of(stream);
  const Lock lock = owner.device->lock();
  return recorder_of(owner.state);
}

Command::Operand capture_operand(const TensorState* tensor, bool read, bool written) {
  if (tensor == nullptr) return {};
  return {make_view(*tensor, tensor->dtype, tensor->shape, tensor->strides, tensor->offset), read,
          written};
}

void run_or_record(const Stream& stream, std::string_view name, const std::vector<Tensor>& reads,
                   const std::vector<Tensor>& writes, HostWork work) {
  Recorder* const recorder = recorder_of(stream);
  if (recorder == nullptr) return work(stream, reads, writes);
  Command command{.kind = Command::Kind::host_step, .name = std::string(name)};
  for (const Tensor& tensor : reads) {
    command.operands.push_back(capture_operand(&state_of(tensor), true, false));
  }
  for (const Tensor& tensor : writes) {
    command.operands.push_back(capture_operand(&state_of(tensor), true, true));
  }
  command.step = [work = std::move(work), count = reads.size()](const Stream& on,
                                                                std::span<const Tensor> tensors) {
    work(on, tensors.first(count), tensors.subspan(count));
  };
  recorder->record(std::move(command));
}

void host_step(const Stream& stream, std::string_view name, const std::vector<Tensor>& reads,
               const std::vector<Tensor>& writes, HostWork work) {
  run_or_record(stream, name, reads, writes,
                [work = std::move(work), name = std::string(name)](
                    const Stream& on, std::span<const Tensor> in, std::span<const Tensor> out) {
                  const auto traced = hooks::host_step(name);
                  owner_of(on).device->count(&Counters::host_steps);
                  work(on, in, out);
                });
}

}  // namespace tenon::detail
