// Waits that the program can end. A plugin's own wait cannot be, so another thread makes it.
#include "runtime/stream/timeline.hpp"
#include "support/process.hpp"
#include "tenon/runtime.hpp"

namespace tenon {
namespace detail {
namespace {

using namespace std::chrono_literals;

constinit std::atomic<void (*)()> wait_check{nullptr};

// Whether the event completes in about the time that it takes to start a thread.
bool is_done_soon(const Driver& driver, tenon_event* event) {
  const auto deadline = std::chrono::steady_clock::now() + 40us;
  while (driver.api.query_event(event) == TENON_BUSY) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace

void Timeline::wait_with_checks(Lock& lock, Point point) {
  const auto check = wait_check.load();
  if (check == nullptr) return wait_on_host(lock, point);
  std::list<AbandonedWait> own(1);
  AbandonedWait& wait = own.front();
  wait.mark = mark(lock, point);
  if (!wait.mark) return;
  tenon_event* const event = wait.mark->event;
  try {
    lock.without([&] {
      if (is_done_soon(driver_, event)) return;
      const auto task = std::make_shared<std::packaged_task<void()>>(
          [this, event] { driver_.check(driver_.api.wait_event(event), "waiting"); });
      std::future<void> finished = task->get_future();
      start_thread([task] { (*task)(); }).detach();
      wait.thread = std::move(finished);
      while (wait.thread.wait_for(50ms) == std::future_status::timeout) check();
      wait.thread.get();
    });
  } catch (...) {
    if (wait.thread.valid()) abandoned_waits_.splice(abandoned_waits_.end(), own);
    throw;
  }
  wait_on_host(lock, point);  // which no longer blocks
}

}  // namespace detail

void set_wait_check(void (*check)()) { detail::wait_check = check; }

}  // namespace tenon
