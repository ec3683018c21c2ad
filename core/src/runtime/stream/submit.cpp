// Users' own kernels.
#include "runtime/stream/capture.hpp"
#include "runtime/stream/enqueue.hpp"
#include "tenon/native.hpp"

namespace tenon {
namespace detail {

struct NativeState {
  std::string_view api;
  tenon_native_stream stream{.size = sizeof(tenon_native_stream)};
  std::vector<NativeMemory> reads;
  std::vector<NativeMemory> writes;
};

namespace {

using UserKernel = std::function<void(const NativeHandles&)>;

void check_operand(const DeviceState& device, std::string_view name, const Tensor& tensor) {
  const Storage& storage = *state_of(tensor).storage;
  if (storage.device != &device || storage.pinned) {
    refuse("kernel '", name, "' on ", device.driver.name, " is given ",
           storage.pinned ? "pinned memory" : "a tensor", " of ", storage.device->driver.name,
           "; copy it to the device first");
  }
}

void run_kernel(const Stream& handle, const std::string& name, std::span<const Tensor> reads,
                std::span<const Tensor> writes, const UserKernel& kernel) {
  const StreamOwner& owner = owner_of(handle);
  DeviceState& device = *owner.device;
  StreamState& stream = owner.state;
  const tenon_interop_table& interop = *device.driver.interop;
  NativeState native{.api = interop.api};
  std::vector<Use> uses;
  const auto add = [&](const Tensor& operand, bool written) {
    const TensorState& tensor = state_of(operand);
    if (tensor.count == 0) return NativeMemory{};
    stamps_of(tensor);
    uses.push_back({&tensor, written});
    return NativeMemory{interop.native_memory(tensor.storage->buffer),
                        tensor.storage->offset + tensor.offset};
  };

  Lock lock = device.lock(stream);
  for (const Tensor& tensor : reads) native.reads.push_back(add(tensor, false));
  for (const Tensor& tensor : writes) native.writes.push_back(add(tensor, true));
  order(device, stream, name, uses);
  // No event can be recorded while the kernel has the stream, so one is held ready for others.
  const Point before = device.timeline.record(stream);
  Mark* const held = device.timeline.is_done(before) ? nullptr : &device.timeline.mark(before);
  if (held != nullptr) ++held->holders;
  stream.claimant = std::this_thread::get_id();
  lock.unlock();

  std::exception_ptr error;
  try {
    const hooks::Command traced(stream.trace, hooks::CommandKind::user_kernel,
                                hooks::recording() ? hooks::intern(name) : hooks::Name{});
    device.driver.check(interop.begin_native(stream.handle, traced.correlation(), &native.stream),
                        name);
    try {
      kernel(Access::make<NativeHandles>(&native));
    } catch (...) {
      error = std::current_exception();
    }
    device.driver.check(interop.end_native(stream.handle), name);
  } catch (...) {
    if (!error) error = std::current_exception();
  }

  lock.lock();
  stream.claimant = {};
  if (held != nullptr) --held->holders;
  stamp(device, stream, uses);  // even after an error, since the kernel may have queued work
  device.changed.notify_all();
  if (error) std::rethrow_exception(error);
}

NativeMemory pick(const std::vector<NativeMemory>& operands, std::size_t index, const char* list) {
  if (index >= operands.size()) {
    refuse("the kernel asks for entry ", index, " of its ", operands.size(), " ", list);
  }
  return operands[index];
}

}  // namespace
}  // namespace detail

void Stream::submit(std::string_view name, const std::vector<Tensor>& reads,
                    const std::vector<Tensor>& writes, detail::UserKernel kernel) const {
  const detail::DeviceState& device = *detail::owner_of(*this).device;
  if (!kernel) detail::refuse("Stream::submit needs a function for '", name, "'");
  if (!device.driver.interop) {
    detail::fail(ErrorCode::unsupported, "kernel '", name, "' cannot run on ", device.driver.name,
                 ", whose plugin gives out no native handles");
  }
  for (const Tensor& tensor : reads) detail::check_operand(device, name, tensor);
  for (const Tensor& tensor : writes) detail::check_operand(device, name, tensor);
  detail::run_or_record(
      *this, name, reads, writes,
      [kernel = std::move(kernel), name = std::string(name)](
          const Stream& on, std::span<const Tensor> in, std::span<const Tensor> out) {
        detail::run_kernel(on, name, in, out, kernel);
      });
}

std::string_view NativeHandles::api() const { return state_->api; }
void* NativeHandles::context() const { return state_->stream.context; }
void* NativeHandles::device() const { return state_->stream.device; }
void* NativeHandles::queue() const { return state_->stream.queue; }

NativeMemory NativeHandles::read(std::size_t index) const {
  return detail::pick(state_->reads, index, "reads");
}

NativeMemory NativeHandles::write(std::size_t index) const {
  return detail::pick(state_->writes, index, "writes");
}

}  // namespace tenon
