// What a Graph handle points to: a recording that has a share in its stream's arena.
#pragma once

#include <memory>

#include "graphs/recording.hpp"
#include "tenon/graph.hpp"

namespace tenon::detail {

class Arena;

class GraphState {
 public:
  // Allocates the outputs, and grows the arena if need be.
  explicit GraphState(std::unique_ptr<Recording> recording);
  GraphState(const GraphState&) = delete;
  GraphState& operator=(const GraphState&) = delete;
  // The arena shrinks to what the other graphs need.
  ~GraphState();

  const Recording& recording() const { return *recording_; }

  // Does what the next replay would have to do first, if the arena has changed. Queues nothing.
  void make_ready();
  void replay();

 private:
  void leave_arena() noexcept;

  std::shared_ptr<Arena> arena_;
  std::shared_ptr<Recording> recording_;
};

}  // namespace tenon::detail
