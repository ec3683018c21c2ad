#include "runtime/stream/callbacks.hpp"

#include "rings/attach.hpp"
#include "support/fail.hpp"

namespace tenon::detail {
namespace {

thread_local bool runs_callbacks = false;

}  // namespace

void Callbacks::run(CallbackQueue& queue) {
  become_callback_thread();
  Lock lock(timeline_.guard());
  while (!queue.entries.empty()) {
    std::exception_ptr error;
    try {
      timeline_.driver().require_usable();
      timeline_.wait_on_host(lock, queue.entries.front().point);
    } catch (...) {
      error = std::current_exception();
    }
    lock.without([&, &function = queue.entries.front().function] {
      --waiting_callbacks;
      call_back([&] { std::exchange(function, nullptr)(error); });
    });
    queue.entries.pop_front();
    ++queue.finished;
    timeline_.guard().notify();
  }
  end_task();
}

void Callbacks::add(CallbackQueue& queue, Point point, Function&& function) {
  if (queue.entries.empty()) {
    start_detached([this, &queue] { run(queue); });
    begin_task();
  }
  queue.entries.push_back({point, std::move(function)});
  ++waiting_callbacks;
}

void Callbacks::add(Point point, Function&& function) {
  add(timeline_.stream(point.slot).callbacks, point, std::move(function));
}

void Callbacks::add(const Stamps& stamps,
                    const std::shared_ptr<std::function<void()>>& function) noexcept {
  const auto next = [this, stamps, function](const std::exception_ptr& error) {
    {
      const Lock lock(timeline_.guard());
      if (error) return for_close_.push_back(std::move(*function));
      if (timeline_.first_pending(stamps)) return add(stamps, function);
    }
    (*function)();
  };
  try {
    if (const std::optional<Point> pending = timeline_.first_pending(stamps)) {
      timeline_.record_soon(timeline_.stream(pending->slot));
      add(*pending, next);
    } else {
      add(ready_, {}, next);
    }
  } catch (const std::exception&) {
    for_close_.push_back(std::move(*function));
  }
}

void Callbacks::wait(Lock& lock, const CallbackQueue& queue) {
  if (runs_callbacks) return;
  const std::uint64_t target = queue.finished + queue.entries.size();
  lock.wait([&] { return queue.finished >= target; });
}

void Callbacks::wait_for_all(Lock& lock) {
  // By slot, since streams may be added while the lock is let go.
  for (Slot slot = 0; slot < timeline_.streams().size(); ++slot) {
    wait(lock, timeline_.stream(slot).callbacks);
  }
  wait(lock, ready_);
}

void Callbacks::end_task() noexcept {
  --tasks_;
  timeline_.guard().notify();
}

void Callbacks::wait_for_tasks(Lock& lock) {
  lock.wait([&] { return tasks_ == 0; });
}

void call_back(const std::function<void()>& function) noexcept {
  try {
    function();
  } catch (const std::exception& thrown) {
    report_lost_work(concat("a callback threw: ", thrown.what()));
  } catch (...) {
    report_lost_work("a callback threw");
  }
}

bool is_callback_thread() noexcept { return runs_callbacks; }
void become_callback_thread() noexcept { runs_callbacks = true; }

}  // namespace tenon::detail
