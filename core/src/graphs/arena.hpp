// A stream runs one graph at a time, so one block, as large as the largest needs, serves them all.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "graphs/recording.hpp"

namespace tenon::detail {

class Arena {
 public:
  // Holding it keeps other threads' replays from coming between the parts of this one.
  class Visit {
   public:
    explicit Visit(Arena& arena);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { arena_.holder_ = std::thread::id{}; }

   private:
    Arena& arena_;
    std::unique_lock<std::mutex> lock_;
  };

  explicit Arena(Stream stream) : stream_(std::move(stream)) {}
  static std::shared_ptr<Arena> of(const Stream& stream);

  // These two are called during an Visit. Joining places the recording too.
  void join(const std::shared_ptr<Recording>& recording);
  void place(const std::shared_ptr<Recording>& recording);

  // Never blocks, since graphs may be dropped in callbacks and in users' kernels: if a replay is
  // under way, the arena shrinks before the next one.
  void leave(const Recording* recording) noexcept;

  // For a recording that has left, which another thread's Visit may still be placing.
  static void displace_former_member(Recording& recording);

 private:
  using Members = std::map<const Recording*, std::weak_ptr<Recording>>;

  static std::vector<std::shared_ptr<Recording>> held(const Members& members);
  void resize();

  const Stream stream_;
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;
  std::uint64_t bytes_ = 0;
  Tensor memory_;  // `bytes_` long, or not yet allocated

  std::mutex members_mutex_;  // guards the rest
  Members members_;
  Members placed_;  // those that have a place in `memory_`
  std::map<const Recording*, std::multiset<std::uint64_t>::iterator> need_of_;
  std::multiset<std::uint64_t> needs_;
};

}  // namespace tenon::detail
