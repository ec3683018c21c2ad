// Capturing, and the Graph handle.
#include "graphs/fusion.hpp"
#include "graphs/graph_state.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/submit/capture.hpp"

namespace tenon {
namespace detail {
namespace {

Graph graph_of(const Stream& stream, Recorder& recorder, Fusion fusion) {
  std::vector<Recorded> commands = recorder.end();
  if (fusion == Fusion::maps)
    commands = fuse(*owner_of(stream).device, recorder.id, std::move(commands));
  return Access::make<Graph>(std::make_shared<GraphState>(
      std::make_shared<Recording>(stream, recorder.id, std::move(commands))));
}

}  // namespace

GraphState::GraphState(std::shared_ptr<Recording> recording)
    : arena_(Arena::of(recording->stream())),
      recording_(std::move(recording)),
      plan_(recording_->plan()) {
  try {
    recording_->allocate_outputs();
    const Arena::Visit visit(*arena_);
    arena_->join(recording_);
  } catch (...) {
    leave_arena();
    throw;
  }
}

GraphState::~GraphState() { leave_arena(); }

void GraphState::leave_arena() noexcept {
  if (!owner_of(recording_->stream()).device->driver.abandoned()) arena_->leave(recording_.get());
}

void GraphState::make_ready() {
  const Arena::Visit visit(*arena_);
  arena_->place(recording_);
}

void GraphState::replay(const Recording::Functions& functions, bool& begun) {
  refuse_in_capture(recording_->stream(), "Graph::replay");
  const Arena::Visit visit(*arena_);
  arena_->place(recording_);
  recording_->run(functions, begun);
}

void record(const Stream& stream, std::shared_ptr<Recorder> recorder,
            const std::function<void()>& body) {
  const CaptureScope scope(stream, CaptureScope::Reach::this_thread, std::move(recorder));
  body();
}

class CaptureState {
 public:
  explicit CaptureState(const Stream& stream) {
    scope_.emplace(stream, CaptureScope::Reach::all_threads, std::make_shared<Recorder>());
  }

  Graph end(Fusion fusion) {
    const std::scoped_lock lock(mutex_);
    if (!scope_) fail(ErrorCode::invalid_state, "this capture has ended already");
    const Stream stream = scope_->stream;
    const std::shared_ptr<Recorder> recorder = scope_->recorder;
    scope_.reset();
    return graph_of(stream, *recorder, fusion);
  }

 private:
  std::mutex mutex_;
  std::optional<CaptureScope> scope_;
};

}  // namespace detail

using detail::Access;

void Graph::replay() const {
  bool begun = false;
  Access::state(*this, "Graph").replay({}, begun);
}

std::uint64_t Graph::scratch_bytes() const { return Access::state(*this, "Graph").plan().bytes; }

std::uint64_t Graph::live_scratch_bytes() const {
  return Access::state(*this, "Graph").plan().live_bytes;
}

Graph capture(const Stream& stream, const std::function<void()>& body, Fusion fusion) {
  if (!body) detail::refuse("capture needs a function");
  const auto recorder = std::make_shared<detail::Recorder>();
  detail::record(stream, recorder, body);
  return detail::graph_of(stream, *recorder, fusion);
}

Capture begin_capture(const Stream& stream) {
  return Access::make<Capture>(std::make_shared<detail::CaptureState>(stream));
}

Graph Capture::end(Fusion fusion) const { return Access::state(*this, "Capture").end(fusion); }

}  // namespace tenon
