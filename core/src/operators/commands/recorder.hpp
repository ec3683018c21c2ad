// Commands as values: what a capture keeps in place of queuing.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "operators/tensor/tensor_state.hpp"

namespace tenon::detail {

struct Kernel;

struct Recorded {
  enum class Kind : std::uint8_t { launch, copy, host_step };
  using Step = std::function<void(const Stream&, const Recorded&)>;

  struct Operand {
    // Null for an absent operand.
    Operand(const TensorState* state, bool reads, bool writes)
        : tensor(state == nullptr ? Tensor{} : own_view(*state)), read(reads), written(writes) {}

    // Each is a view of its own and holds one of its storage's references, so a storage with more
    // references than commands account for is held elsewhere.
    Tensor tensor;
    bool read;
    bool written;
  };

  Kind kind;
  std::string name;
  // A launch: in schema order, then the workspace if it has one. A copy: the source and the target,
  // not empty, and contiguous but for a pinned target. A host step: tensors of any device.
  std::vector<Operand> operands;
  // For a host step, all else that decides what it does, unless it is `opaque`.
  std::vector<tenon_scalar> scalars;
  std::optional<CheckSite> check;
  std::string site;  // the spans and origins inside the capture that it was queued in, a line each

  std::shared_ptr<Kernel> kernel;
  bool has_workspace = false;

  // Does a host step's work on the stream, eagerly.
  Step step;
  // Makes the tensors that `step` will need beside its operands, for a Room. It may be empty.
  Step try_room;
  bool opaque = false;  // `step` calls a function of the program's
};

// What a Recorded would say of a command that is being submitted. It owns nothing.
struct Sketch {
  Recorded::Kind kind;
  std::string_view name;
  std::span<const TensorState* const> operands;
  std::span<const tenon_scalar> scalars;
  const Kernel* kernel = nullptr;
  const CheckSite* check = nullptr;
};

// Any thread may call it.
class Recorder {
 public:
  Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  // Offers the next command. If this gives false, the command is to be added.
  virtual bool has(const Sketch& /*command*/) { return false; }
  // Throws once the capture has ended, or for a tensor that another capture has left without
  // memory.
  virtual void add(Recorded command);
  std::vector<Recorded> end();

  const std::uint32_t id;  // never 0

 protected:
  // A span around the whole capture says nothing of a replay, which has its own.
  bool is_in_own_span(const CheckSite& check) const;
  // Before any is added.
  void begin_with(std::vector<Recorded> commands) { commands_ = std::move(commands); }

 private:
  unsigned own_depth() const { return thread_ == std::this_thread::get_id() ? span_depth_ : 0; }

  const std::thread::id thread_ = std::this_thread::get_id();
  const unsigned span_depth_ = open_spans.depth;
  std::mutex mutex_;
  std::optional<std::vector<Recorded>> commands_{std::in_place};
};

}  // namespace tenon::detail
