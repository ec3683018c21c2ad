// Recording a stream's commands once, and replaying them with one call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "tenon/tensor.hpp"

namespace tenon {

namespace detail {
class CaptureState;
class GraphState;
class GraphCacheState;
}  // namespace detail

// A shared handle to captured commands. It keeps alive its stream and every tensor that it uses.
class TENON_API Graph {
 public:
  Graph() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  // Queues the commands on the stream that captured them. They see the tensors' present values,
  // and overwrite the outputs. The caller waits only where the graph has a host step. If Tenon
  // finds no room for the replay, it throws before anything is queued.
  void replay() const;
  // The same, with these tensors in the place of its placeholders. Each is contiguous and has its
  // placeholder's bytes. It may overlap another, or a tensor that the graph itself uses, only if
  // neither is written.
  void replay(std::span<const Tensor> tensors) const;

  // Its kernels, copies and host steps.
  std::size_t command_count() const;

  // What its temporaries take of the arena, which all graphs of a stream share.
  std::uint64_t scratch_bytes() const;
  // The most bytes of temporaries that are live at once: the least that any plan could take.
  std::uint64_t live_scratch_bytes() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::GraphState> state_;
};

enum class Fusion : int {
  none,  // a replay gives the bits of the eager run
  maps,  // chains of elementwise commands become one kernel, without their temporaries
};

// Calls `body` and records what it queues on `stream`. Kernels are compiled; nothing runs.
// Scalars are frozen, so keep what changes (lengths, a learning rate, random state) in tensors.
// Of the tensors made on `stream` meanwhile, those still held when `body` returns are outputs, with
// values after each replay, and the rest are temporaries; one that no command uses gets no memory.
// Waiting for the stream, copying from or to ordinary memory, and queuing on any other stream all
// throw. If anything is thrown, the stream works as before.
// Only this thread is recorded, and others may capture the same stream meanwhile.
TENON_API Graph capture(const Stream& stream, const std::function<void()>& body,
                        Fusion fusion = Fusion::none);

// Like `capture`, for a graph that works on other tensors at each replay, and copies none. `body`
// gives its placeholders, which are tensors that it made: inputs from `empty`, and results.
TENON_API Graph capture_with_placeholders(const Stream& stream,
                                          const std::function<std::vector<Tensor>()>& body,
                                          Fusion fusion = Fusion::none);

// A shared handle to a capture that is going on. Dropping the last one abandons it.
class TENON_API Capture {
 public:
  Capture() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  // Ends it, on any thread. Tensors that are still held then are the graph's outputs.
  Graph end(Fusion fusion = Fusion::none) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::CaptureState> state_;
};

// Like `capture`, but records what every thread queues on the stream, until `Capture::end`.
[[nodiscard]] TENON_API Capture begin_capture(const Stream& stream);

// A shared handle to a function that gets a graph for each signature: every tensor's dtype, shape
// and strides, and which memory each bound one views.
//
// Each call runs the function as a capture would, and replays the graph only if the commands are
// the same. So it follows whatever changes on the host, at the price of a new graph or of a call
// without one. See docs/graphs.md.
class TENON_API GraphCache {
 public:
  // Queues work on the cache's stream alone. It is given the arguments, which it only reads, and
  // then the bound tensors. It may use any other tensor too.
  using Function = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

  GraphCache() = default;
  GraphCache(const Stream& stream, Function function);
  explicit operator bool() const noexcept { return state_ != nullptr; }

  // Copies `arguments` in (they may be pinned), replays, and copies the results out into new
  // tensors. `bound` is for weights and caches, which are read and written where they are.
  std::vector<Tensor> operator()(const std::vector<Tensor>& arguments,
                                 const std::vector<Tensor>& bound = {}) const;

  // Captures and compiles what such a call needs, and runs nothing.
  void prepare(const std::vector<Tensor>& arguments, const std::vector<Tensor>& bound = {}) const;

  // From now on only the signatures that are held now, or are prepared, get a graph. Any other,
  // such as a size past the last bucket, runs eagerly.
  void seal() const;

  // Past either limit the least recently used graphs are evicted, and a call whose graph cannot fit
  // runs eagerly. By default 64 graphs are kept; with 0, every call runs eagerly.
  void set_graph_limit(std::size_t count) const;
  // On `byte_count`. By default only the device limits it.
  void set_byte_limit(std::uint64_t bytes) const;

  // The graphs held, most recently used first. One that calls a function of the program's, such as
  // a user's kernel, can be replayed only by calling the cache.
  std::vector<Graph> graphs() const;
  // Their arguments and results, plus the largest one's scratch.
  std::uint64_t byte_count() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::GraphCacheState> state_;
};

}  // namespace tenon
