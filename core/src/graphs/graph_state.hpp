// What a Graph handle points to: a recording that has a share in its stream's arena.
#pragma once

#include <memory>

#include "graphs/arena.hpp"
#include "tenon/graph.hpp"

namespace tenon::detail {

class GraphState {
 public:
  // Allocates the outputs, and grows the arena if need be.
  explicit GraphState(std::shared_ptr<Recording> recording);
  GraphState(const GraphState&) = delete;
  GraphState& operator=(const GraphState&) = delete;
  // The arena shrinks to what the other graphs need.
  ~GraphState();

  const ArenaPlan& plan() const { return plan_; }
  std::size_t command_count() const { return recording_->commands().size(); }

  // Does what the next replay would have to do first, if the arena has changed. Queues nothing.
  void make_ready();
  // See `Recording::run`.
  void replay(const Recording::Functions& functions, bool& begun,
              std::span<const Tensor> tensors = {});

 private:
  void leave_arena() noexcept;

  std::shared_ptr<Arena> arena_;
  std::shared_ptr<Recording> recording_;
  const ArenaPlan& plan_;
};

// Calls `body`, and gives the recorder what it queues on the stream from this thread.
void record(const Stream& stream, std::shared_ptr<Recorder> recorder,
            const std::function<void()>& body);

}  // namespace tenon::detail
