#include "runtime/stream/turn.hpp"

#include "runtime/stream/timeline.hpp"
#include "support/fail.hpp"

namespace tenon::detail {

void Turn::wait() {
  if (is_taken_by_this_thread(stream)) refuse_own_kernel(timeline_, stream);
  lock.wait([&] { return stream.overtakings <= most_overtakings; });
  ++stream.waiters;
  lock.wait([&] { return claim(); });
  --stream.waiters;
  stream.overtakings = 0;
  timeline_.guard().notify();
}

void Turn::hand_over() noexcept {
  const bool had_lock = lock.held();
  if (!had_lock) lock.lock();
  timeline_.guard().notify();
  if (stream.event_wanted) timeline_.record_soon(stream);
  if (!had_lock) lock.unlock();
}

void refuse_own_kernel(const Timeline& timeline, const StreamState& stream) {
  fail(ErrorCode::invalid_state, "stream '", stream.name, "' of ", timeline.driver().name,
       " cannot be used or awaited from inside its own submitted kernel");
}

}  // namespace tenon::detail
