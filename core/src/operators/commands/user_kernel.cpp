// Users' own kernels.
#include "operators/commands/host_step.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/submit/submit.hpp"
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

using KernelFunction = std::function<void(const NativeHandles&)>;

void check_operand(const DeviceState& device, std::string_view name, const Tensor& tensor) {
  const Storage& storage = *state_of(tensor).storage;
  if (storage.device != &device || storage.pinned) {
    refuse("kernel '", name, "' on ", device.driver.name, " is given ",
           storage.pinned ? "pinned memory" : "a tensor", " of ", storage.device->driver.name,
           "; copy it to the device first");
  }
}

class UserKernel final : public Command {
 public:
  static void run(const Stream& stream, std::string_view name, std::span<const Tensor> reads,
                  std::span<const Tensor> writes, const KernelFunction& function) {
    const UserKernel command(name, reads, writes, function);
    submit(owner_of(stream), command);
    if (command.error_) std::rethrow_exception(command.error_);
  }

  // What fails once the function has been called is kept from `submit`, which might try again.
  tenon_status issue(const Issue& issue) const override {
    const tenon_interop_table& interop = *issue.driver.interop;
    NativeState native{.api = interop.api};
    for (const Tensor& tensor : reads_) native.reads.push_back(memory_of(interop, tensor));
    for (const Tensor& tensor : writes_) native.writes.push_back(memory_of(interop, tensor));
    const tenon_status begun =
        interop.begin_native(issue.stream, issue.correlation, &native.stream);
    if (begun != TENON_OK) return begun;
    try {
      function_(Access::make<NativeHandles>(&native));
    } catch (...) {
      error_ = std::current_exception();
    }
    if (const tenon_status ended = interop.end_native(issue.stream); ended != TENON_OK) {
      const Error error = issue.driver.error(ended, name);
      if (!error_) error_ = std::make_exception_ptr(error);
    }
    return TENON_OK;
  }

  void record(Recorder& recorder) const override {
    Recorded step =
        make_step(name, {reads_.begin(), reads_.end()}, {writes_.begin(), writes_.end()},
                  [function = function_, call = std::string(name)](
                      const Stream& on, std::span<const Tensor> in, std::span<const Tensor> out) {
                    run(on, call, in, out, function);
                  });
    step.opaque = true;
    recorder.add(std::move(step));
  }

  std::vector<Footprint> footprints() const override {
    std::vector<Footprint> all;
    for_each_operand([&](const TensorState& tensor, bool written) {
      all.push_back(footprint_of(tensor, written));
    });
    return all;
  }

 private:
  UserKernel(std::string_view call, std::span<const Tensor> reads, std::span<const Tensor> writes,
             const KernelFunction& function)
      : reads_(reads), writes_(writes), function_(function) {
    for_each_operand([&](const TensorState& tensor, bool written) {
      list_.push_back(use_of(tensor, true, written));
    });
    name = call;
    kind = hooks::CommandKind::user_kernel;
    if (hooks::recording()) trace_name = hooks::intern(call);
    uses = list_;
  }

  // Those that have elements.
  template <typename Visit>
  void for_each_operand(const Visit& visit) const {
    for (const bool written : {false, true}) {
      for (const Tensor& tensor : written ? writes_ : reads_) {
        if (tensor.element_count() != 0) visit(state_of(tensor), written);
      }
    }
  }

  static NativeMemory memory_of(const tenon_interop_table& interop, const Tensor& operand) {
    const TensorState& tensor = state_of(operand);
    if (tensor.count == 0) return {};
    return {interop.native_memory(tensor.storage->buffer), tensor.storage->offset + tensor.offset};
  }

  std::span<const Tensor> reads_;
  std::span<const Tensor> writes_;
  const KernelFunction& function_;
  std::vector<Use> list_;
  mutable std::exception_ptr error_;
};

NativeMemory pick(const std::vector<NativeMemory>& operands, std::size_t index, const char* list) {
  if (index >= operands.size()) {
    refuse("the kernel asks for entry ", index, " of its ", operands.size(), " ", list);
  }
  return operands[index];
}

}  // namespace
}  // namespace detail

void Stream::submit(std::string_view name, const std::vector<Tensor>& reads,
                    const std::vector<Tensor>& writes, detail::KernelFunction kernel) const {
  const detail::DeviceState& device = *detail::owner_of(*this).device;
  if (!kernel) detail::refuse("Stream::submit needs a function for '", name, "'");
  if (!device.driver.interop) {
    detail::fail(ErrorCode::unsupported, "kernel '", name, "' cannot run on ", device.driver.name,
                 ", whose plugin gives out no native handles");
  }
  for (const Tensor& tensor : reads) detail::check_operand(device, name, tensor);
  for (const Tensor& tensor : writes) detail::check_operand(device, name, tensor);
  detail::UserKernel::run(*this, name, reads, writes, kernel);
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
