// Memory and streams that the core holds for a while on threads of its own, such as a save's
// snapshot. Under the device's lock.
#pragma once

#include <future>
#include <thread>
#include <vector>

#include "runtime/stream/timeline.hpp"

namespace tenon::detail {

class Loans {
 public:
  explicit Loans(Timeline& timeline) : timeline_(timeline) {}

  void note(std::thread::id borrower, std::shared_future<void> returned);
  // Waits until all have come back, unless a borrower may be waiting for this thread. Returns
  // whether it waited.
  bool wait(Lock& lock);

 private:
  struct Loan {
    std::thread::id borrower;
    std::shared_future<void> returned;
  };

  void forget_returned();

  Timeline& timeline_;
  std::vector<Loan> loans_;
};

}  // namespace tenon::detail
