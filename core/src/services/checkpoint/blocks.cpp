#include "services/checkpoint/blocks.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

#include "services/checkpoint/format.hpp"

namespace tenon::checkpoint {
namespace {

constexpr unsigned max_threads = 8;

}  // namespace

unsigned threads_for(std::uint64_t bytes) {
  // Two even on one core: one checksums while the other waits for the disk.
  const unsigned most = std::clamp(std::thread::hardware_concurrency(), 2U, max_threads);
  return static_cast<unsigned>(std::clamp<std::uint64_t>(bytes / block_bytes, 1, most));
}

void run_blocks(std::size_t count, unsigned threads,
                const std::function<void(std::size_t, Scratch&)>& work) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::size_t failed = count;
  std::exception_ptr error;
  const auto run = [&] {
    Scratch scratch;
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        work(index, scratch);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (index > failed) continue;
        failed = index;
        error = std::current_exception();
      }
    }
  };
  std::vector<std::thread> others;
  others.reserve(threads);
  for (unsigned i = 1; i < threads; ++i) {
    try {
      others.emplace_back(run);
    } catch (const std::exception&) {
      break;  // fewer threads do the same work
    }
  }
  run();
  for (std::thread& thread : others) thread.join();
  if (error) std::rethrow_exception(error);
}

void Meter::add(std::uint64_t bytes) {
  if (!progress_) return;
  const std::lock_guard lock(mutex_);
  done_ += bytes;
  progress_(done_, total_);
}

}  // namespace tenon::checkpoint
