// The device's lock, which guards stamps, allocators and the list of streams.
//
// It is never held across a plugin call that may block, the log sink, a user's code or another
// device's lock. Code that holds it either lets go around such a call, or defers the call.
// Dropping a Tensor or a Stream takes it, so none may be dropped under it.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

namespace tenon::detail {

class Guard {
 public:
  // Under the lock: has this thread call `chore` as it lets go. Chores run in the order given,
  // without the lock. They do not throw.
  void defer(std::function<void()> chore) { chores_.push_back(std::move(chore)); }

  // Under the lock: wakes those in `Lock::wait`.
  void notify() noexcept { changed_.notify_all(); }

 private:
  friend class Lock;

  std::mutex mutex_;
  std::vector<std::function<void()>> chores_;
  std::condition_variable changed_;
  int threads_at_chores_ = 0;
};

// A function that takes a Lock may let go of it meanwhile, and returns or throws with it held.
class Lock {
 public:
  explicit Lock(Guard& guard) : guard_(guard), lock_(guard.mutex_) {}
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    if (held()) unlock();
  }

  bool held() const noexcept { return lock_.owns_lock(); }
  void lock() { lock_.lock(); }
  void unlock() noexcept {
    do_chores();
    lock_.unlock();
  }

  // Lets go for the length of `call`.
  template <typename Call>
  decltype(auto) without(const Call& call) {
    struct Retake {
      Lock& self;
      ~Retake() { self.lock(); }
    };
    unlock();
    const Retake retake{*this};
    return call();
  }

  // Lets go until `ready`, which is asked under the lock after each `Guard::notify`.
  template <typename Ready>
  void wait(const Ready& ready) {
    while (!ready()) guard_.chores_.empty() ? guard_.changed_.wait(lock_) : do_chores();
  }

  // Does now what this thread has deferred.
  void do_chores() noexcept {
    if (!guard_.chores_.empty()) [[unlikely]] {
      run_chores();
    }
  }

  // The same, and waits for other threads' chores too. A chore must not call it.
  void finish_chores() {
    wait([&] { return guard_.chores_.empty() && guard_.threads_at_chores_ == 0; });
  }

 private:
  void run_chores() noexcept;

  Guard& guard_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace tenon::detail
