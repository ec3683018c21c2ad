#include "queue.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>

#include "cpu_kernels/host.hpp"

namespace tenon::cpu {
namespace {

// An idle worker polls this long before it sleeps. Each look takes cache lines from the producer,
// and the processor's prefetcher takes those that the producer is about to write. Between cores
// that share no cache, that can cost more than queuing itself. So the looks are far apart and each
// finds a batch of commands, unless the producer says that someone may be waiting.
constexpr std::int64_t pause_nanoseconds = 20'000;
constexpr int most_pauses = 3;

// OpenMP keeps a team for each thread that has used one. While the teams have more threads than
// there are cores, they all sleep between kernels, which slows short ones. So an idle stream gives
// its team up.
constexpr std::chrono::milliseconds helpers_kept{200};

// How often, in bytes of the ring, a busy worker tells the producer how far it is.
constexpr std::uint64_t report_interval = 16 << 10;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

}  // namespace

Queue::Queue(tenon_device& device)
    : device_(device), ring_(new Ring), worker_([this] { work(); }) {}

Queue::~Queue() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  woken_.notify_all();
  worker_.join();
}

void Queue::make_room(std::size_t bytes) {
  const std::uint64_t to_end = capacity - written_ % capacity;
  const std::uint64_t gap = bytes > to_end ? to_end : 0;
  if (written_ + gap + bytes > finished_.load() + capacity) {
    std::unique_lock lock(mutex_);
    do {
      producer_sleeps_.store(true);
      woken_.wait(lock, [&] { return !producer_sleeps_ || written_ - finished_ <= capacity / 2; });
    } while (written_ - finished_ > capacity / 2);
    producer_sleeps_.store(false);
  }
  if (gap != 0) {
    new (at(written_))
        Command{[](const Command&, tenon_device&) noexcept {}, static_cast<std::uint32_t>(gap)};
    written_ += gap;
  }
  limit_ = std::min(finished_.load(), written_ - written_ % capacity) + capacity;
}

void Queue::wake(std::atomic<bool>& sleeps) {
  {
    const std::lock_guard lock(mutex_);
    sleeps.store(false);
  }
  woken_.notify_all();
}

std::uint64_t Queue::await_commands(std::uint64_t position) {
  for (int pause = 0; pause < most_pauses; ++pause) {
    const std::int64_t until = boot_time() + pause_nanoseconds;
    while (awaited_.load(std::memory_order_relaxed) <= position && boot_time() < until) relax();
    if (const std::uint64_t end = published_.load(); end != position) return end;
  }
  std::unique_lock lock(mutex_);
  const auto must_wake = [&] {
    worker_sleeps_.store(true);
    return published_.load() != position || closed_;
  };
  if (!woken_.wait_for(lock, helpers_kept, must_wake)) {
    lock.unlock();
    dismiss_helpers();
    lock.lock();
    woken_.wait(lock, must_wake);
  }
  worker_sleeps_.store(false);
  return published_.load();
}

void Queue::work() {
  pthread_setname_np(pthread_self(), "tenon-cpu");
  std::uint64_t position = 0;
  for (std::uint64_t end = 0; (end = await_commands(position)) != position;) {
    while (position != end) {
      const std::uint64_t stop = std::min(end, position + report_interval);
      while (position < stop) {
        const Command& command = *reinterpret_cast<const Command*>(at(position));
        if (position + 4 * line < end) __builtin_prefetch(at(position + 4 * line));
        position += command.bytes;
        command.run(command, device_);
      }
      finished_.store(position);
      if (producer_sleeps_.load() && published_.load() - position <= capacity / 2) {
        wake(producer_sleeps_);
      }
    }
  }
}

}  // namespace tenon::cpu
