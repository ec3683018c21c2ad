#include "room.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <latch>
#include <memory>
#include <thread>
#include <vector>

namespace tenon::cpu {

std::mutex& room_mutex() {
  static std::mutex mutex;
  // It guards no data, so a child starts afresh. Were fork to take it, it would do so before the
  // locks of this function's callers.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { std::construct_at(&mutex); });
  return mutex;
}

bool has_room_for_mappings(std::size_t mebibytes) {
  constexpr std::size_t piece = 1 << 20;
  void* const start =
      mmap(nullptr, mebibytes * piece, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return false;
  bool split = true;
  for (std::size_t i = 1; split && i < mebibytes; i += 2) {
    split = mprotect(static_cast<std::byte*>(start) + i * piece, piece, PROT_READ) == 0;
  }
  munmap(start, mebibytes * piece);
  return split;
}

// These are no std::threads, each of which would make malloc reserve an arena.
bool has_room_for_threads(int count) {
  struct Trial {
    std::latch* end;
    pthread_t handle{};
    pid_t id = 0;
  };
  const auto wait_for_end = [](void* argument) -> void* {
    Trial& trial = *static_cast<Trial*>(argument);
    trial.id = gettid();
    trial.end->wait();
    return nullptr;
  };
  std::latch end(1);
  std::vector<Trial> trials(count, {&end});
  // On this core they run as soon as this thread waits. Another may take milliseconds to get to
  // them.
  cpu_set_t here;
  CPU_ZERO(&here);
  CPU_SET(sched_getcpu(), &here);
  auto next = trials.begin();
  while (next != trials.end() &&
         pthread_create(&next->handle, nullptr, wait_for_end, &*next) == 0) {
    pthread_setaffinity_np(next->handle, sizeof here, &here);
    ++next;
  }
  const bool fits = next == trials.end() && has_room_for_mappings(2 + count / 4);
  end.count_down();
  for (auto trial = trials.begin(); trial != next; ++trial) {
    pthread_join(trial->handle, nullptr);
    // For a moment after the join, it still counts against the limits on threads.
    while (tgkill(getpid(), trial->id, 0) == 0) std::this_thread::yield();
  }
  return fits;
}

}  // namespace tenon::cpu
