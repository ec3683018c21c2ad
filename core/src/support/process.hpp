// Surviving fork and exit. The core's process-wide objects are never destroyed.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

namespace tenon::detail {

// Never 0. It changes in the child of a fork, which is how inherited objects know themselves.
inline std::atomic<std::uint32_t> process_epoch{1};

// Set once the process has begun to exit. From then on, releasing a handle calls no driver.
inline std::atomic<bool> exiting{false};

// Threads of the core's own that are calling a driver unasked. Each counts itself before it looks
// at `exiting`, and exit gives them two seconds to leave.
inline std::atomic<int> driver_callers{0};

// Callbacks that are queued and have not begun. A program that leaves any does not exit with 0.
inline std::atomic<std::int64_t> waiting_callbacks{0};

// Call it after a driver has started, so that `exiting` is set before that driver's exit handlers.
void watch_for_exit();

// Has exit call `finish` before `exiting` is set and before any driver's exit handlers, whenever
// that driver starts. There is one such function, and exit may call it several times.
void finish_before_exit(void (*finish)() noexcept);

// Throws a tenon::Error if the system has no thread to give.
std::thread start_thread(std::function<void()> work);

// The same, for running callbacks or closing a device. An exit with status 0 waits for such
// threads, and any other gives them two seconds.
void start_detached(std::function<void()> work);

// All are held across fork. The first guards the plugins and the list of open devices, and the
// second the settings and the log. The third guards tables that are only looked into and changed.
// No lock is taken under the last two.
std::mutex& registry_mutex();
std::mutex& leaf_mutex();
std::mutex& table_mutex();

}  // namespace tenon::detail
