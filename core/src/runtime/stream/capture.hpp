// Commands as values: what a capture records in place of queuing.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/device/device_state.hpp"

namespace tenon::detail {

struct Command {
  enum class Kind : std::uint8_t { launch, copy, host_step };

  struct Operand {
    // Empty for an absent operand. Each is a view of its own and holds one of its storage's
    // references, so a storage with more references than commands account for is held elsewhere.
    Tensor tensor;
    bool read;
    bool written;
  };

  Kind kind;
  std::string name;
  // A launch: in schema order, then the workspace if it has one. A copy: the source and the target,
  // not empty, and contiguous but for a pinned target. A host step: tensors of any device.
  std::vector<Operand> operands;

  const Kernel* kernel = nullptr;
  bool has_workspace = false;
  std::vector<tenon_scalar> scalars;

  // Does a host step's work on the stream, eagerly, given the operands' tensors.
  std::function<void(const Stream&, std::span<const Tensor>)> step;
};

class Recorder {
 public:
  virtual ~Recorder() = default;
  // Called on the capturing thread, without the device's mutex.
  virtual void record(Command command) = 0;
};

// While it exists, what this thread queues on the stream goes to `recorder`, and tensors that it
// makes there are unbound (see tensor/lifetime.hpp). Other threads use the stream as before.
class CaptureScope {
 public:
  // Throws if this thread is capturing the stream already.
  CaptureScope(const Stream& stream, Recorder& recorder);
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope();

 private:
  Stream stream_;
};

// What records this thread's commands for the stream, or null. Takes the device's mutex.
Recorder* recorder_of(const Stream& stream);

Command::Operand capture_operand(const TensorState* tensor, bool read, bool written);

using HostWork = std::function<void(const Stream&, std::span<const Tensor> reads,
                                    std::span<const Tensor> writes)>;

// Calls `work`, which uses the stream through the public API; or, in a capture, records that each
// replay is to call it. `work` must reach tensors only through its arguments.
void run_or_record(const Stream& stream, std::string_view name, const std::vector<Tensor>& reads,
                   const std::vector<Tensor>& writes, HostWork work);

// The same for work that the caller waits for, which is counted and traced as a host step.
void host_step(const Stream& stream, std::string_view name, const std::vector<Tensor>& reads,
               const std::vector<Tensor>& writes, HostWork work);

}  // namespace tenon::detail
