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

  const Recording& recording() const { return *recording_; }
  const ArenaPlan& plan() const { return plan_; }

  // Does what the next replay would have to do first, if the arena has changed. Queues nothing.
  void make_ready();
  // Sets `begun` once it has found room, before anything is queued.
  void replay(bool& begun);
  void take_functions(const Recording& later);

 private:
  void leave_arena() noexcept;

  std::shared_ptr<Arena> arena_;
  std::shared_ptr<Recording> recording_;
  const ArenaPlan& plan_;
};

// Calls `body`, and gives what it has queued on the stream from this thread.
std::shared_ptr<Recorder> record(const Stream& stream, const std::function<void()>& body);

}  // namespace tenon::detail
