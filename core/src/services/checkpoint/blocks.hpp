// Working through a checkpoint's blocks on several threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "services/checkpoint/npz.hpp"
#include "tenon/checkpoint.hpp"

namespace tenon::checkpoint {

// A thread's own host memory, which it keeps from block to block.
class Scratch {
 public:
  // Valid until the next call of the same function.
  std::span<std::byte> stored(std::size_t bytes) { return grown(stored_, bytes); }
  std::span<std::byte> converted(std::size_t bytes) { return grown(converted_, bytes); }

  Archive::Cursor cursor;

 private:
  static std::span<std::byte> grown(std::vector<std::byte>& buffer, std::size_t bytes) {
    if (buffer.size() < bytes) buffer.resize(bytes);
    return {buffer.data(), bytes};
  }

  std::vector<std::byte> stored_;
  std::vector<std::byte> converted_;
};

// How many threads keep a disk busy with this much data.
unsigned threads_for(std::uint64_t bytes);

// Calls `work` for each index below `count`, starting them in order. After an exception it starts
// no more, and throws that of the lowest index once all have returned. Refuse a capture first:
// the other threads' commands would escape it.
void run_blocks(std::size_t count, unsigned threads,
                const std::function<void(std::size_t index, Scratch& scratch)>& work);

// Adds up bytes from any thread, for a Progress function.
class Meter {
 public:
  Meter(Progress progress, std::uint64_t total) : progress_(std::move(progress)), total_(total) {}

  void add(std::uint64_t bytes);

 private:
  Progress progress_;
  std::uint64_t total_;
  std::mutex mutex_;
  std::uint64_t done_ = 0;
};

}  // namespace tenon::checkpoint
