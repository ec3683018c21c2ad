#include "runtime/device/guard.hpp"

#include <utility>

namespace tenon::detail {

void Lock::run_chores() noexcept {
  auto chores = std::exchange(guard_.chores_, {});
  ++guard_.threads_at_chores_;
  lock_.unlock();
  for (auto& chore : chores) std::exchange(chore, nullptr)();
  lock_.lock();
  --guard_.threads_at_chores_;
  guard_.notify();
}

}  // namespace tenon::detail
