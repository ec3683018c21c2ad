#include "runtime/submit/capture.hpp"

#include <algorithm>
#include <ranges>

#include "runtime/device/device_state.hpp"

namespace tenon::detail {
namespace {

using enum CaptureScope::Reach;

// Under table_mutex. Oldest first.
std::vector<const CaptureScope*>& scopes() {
  static auto& all = *new std::vector<const CaptureScope*>;
  return all;
}

// Unless some capture reaches all threads, a thread needs no lock to find its own. Those of one
// thread end there, the newest first.
std::atomic<int> shared_count{0};
thread_local const CaptureScope* newest_own = nullptr;

std::string named(const Stream& stream) {
  return concat("stream '", stream.name(), "' of ", owner_of(stream).device->driver.name);
}

void refuse_within(const Capturing& capture, std::string_view call) {
  if (!capture.recorder) return;
  fail(ErrorCode::invalid_state, call, " is not allowed while ", named(capture.stream),
       " is being captured, since nothing runs then; call it outside the capture");
}

}  // namespace

CaptureScope::CaptureScope(Stream captured, Reach whose, std::shared_ptr<Recorder> taker)
    : stream(std::move(captured)), reach(whose), recorder(std::move(taker)), epoch(process_epoch) {
  owner_of(stream).device->driver.require_usable();
  const std::scoped_lock lock(table_mutex());
  for (const CaptureScope* other : scopes()) {
    if (other->stream == stream &&
        (other->thread == thread || other->reach == all_threads || reach == all_threads)) {
      fail(ErrorCode::invalid_state, named(stream), " is being captured already");
    }
  }
  scopes().push_back(this);
  if (reach == all_threads) {
    ++shared_count;
  } else {
    outer_ = std::exchange(newest_own, this);
  }
  ++capture_count;
}

CaptureScope::~CaptureScope() {
  const std::scoped_lock lock(table_mutex());
  std::erase(scopes(), this);
  if (reach == all_threads) {
    --shared_count;
  } else {
    newest_own = outer_;
  }
  --capture_count;
}

Capturing capturing(const StreamOwner* stream) {
  if (!any_capture()) return {};
  if (shared_count == 0) {
    const CaptureScope* const own = newest_own;
    if (own == nullptr || own->epoch != process_epoch) return {};
    return {own->recorder, own->stream};
  }
  const std::scoped_lock lock(table_mutex());
  const CaptureScope* own = nullptr;  // the newest that this thread has begun
  const CaptureScope* shared = nullptr;
  for (const CaptureScope* scope : scopes()) {
    if (scope->epoch != process_epoch) continue;
    if (scope->thread == std::this_thread::get_id()) own = scope;
    if (scope->reach == all_threads && Access::pointer(scope->stream).get() == stream)
      shared = scope;
  }
  const CaptureScope* const found =
      own != nullptr && (own->reach == this_thread || !shared) ? own : shared;
  return found == nullptr ? Capturing{} : Capturing{found->recorder, found->stream};
}

std::shared_ptr<Recorder> recorder_for(const StreamOwner& stream, std::string_view call) {
  Capturing capture = capturing(&stream);
  if (capture.recorder && &owner_of(capture.stream) != &stream) {
    fail(ErrorCode::invalid_state, call, " is queued on stream '", stream.name, "' of ",
         stream.device->driver.name, " while this thread captures ", named(capture.stream),
         ", and a replay would leave it out. Queue it on the captured stream, or outside the "
         "capture");
  }
  return std::move(capture.recorder);
}

void refuse_in_capture(const Stream& stream, std::string_view call) {
  owner_of(stream).device->driver.require_usable();
  refuse_within(capturing(&owner_of(stream)), call);
}

void refuse_in_capture(std::string_view call) { refuse_within(capturing(nullptr), call); }

}  // namespace tenon::detail
