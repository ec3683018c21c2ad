// Capturing, and the Graph handle.
#include "graphs/fusion.hpp"
#include "graphs/graph_state.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/submit/capture.hpp"

namespace tenon {
namespace detail {
namespace {

Graph graph_of(const Stream& stream, Recorder& recorder, Fusion fusion,
               std::span<const Tensor> placeholders = {}) {
  std::vector<Recorded> commands = recorder.end();
  if (fusion == Fusion::maps)
    commands = fuse(*owner_of(stream).device, recorder.id, std::move(commands));
  return Access::make<Graph>(std::make_shared<GraphState>(std::make_shared<Recording>(
      stream, recorder.id, std::move(commands), std::vector<Tensor>{}, placeholders)));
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

void GraphState::replay(const Recording::Functions& functions, bool& begun,
                        std::span<const Tensor> tensors) {
  refuse_in_capture(recording_->stream(), "Graph::replay");
  const Arena::Visit visit(*arena_);
  const Placeholders::Loan loan(recording_->placeholders(), recording_->stream(), tensors);
  if (recording_->placeholders().settle()) recording_->displace();
  arena_->place(recording_);
  recording_->run(functions, begun);
  loan.finish(recording_->stream());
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

void Graph::replay() const { replay({}); }

void Graph::replay(std::span<const Tensor> tensors) const {
  bool begun = false;
  Access::state(*this, "Graph").replay({}, begun, tensors);
}

std::size_t Graph::command_count() const { return Access::state(*this, "Graph").command_count(); }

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

Graph capture_with_placeholders(const Stream& stream,
                                const std::function<std::vector<Tensor>()>& body, Fusion fusion) {
  if (!body) detail::refuse("capture_with_placeholders needs a function");
  const auto recorder = std::make_shared<detail::Recorder>();
  std::vector<Tensor> placeholders;
  detail::record(stream, recorder, [&] { placeholders = body(); });
  return detail::graph_of(stream, *recorder, fusion, placeholders);
}

Capture begin_capture(const Stream& stream) {
  return Access::make<Capture>(std::make_shared<detail::CaptureState>(stream));
}

Graph Capture::end(Fusion fusion) const { return Access::state(*this, "Capture").end(fusion); }

}  // namespace tenon
