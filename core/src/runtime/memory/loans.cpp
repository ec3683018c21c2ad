#include "runtime/memory/loans.hpp"

#include <algorithm>

namespace tenon::detail {

void Loans::note(std::thread::id borrower, std::shared_future<void> returned) {
  forget_returned();
  loans_.push_back({borrower, std::move(returned)});
}

void Loans::forget_returned() {
  std::erase_if(loans_, [](const Loan& loan) {
    return loan.returned.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
}

bool Loans::wait(Lock& lock) {
  forget_returned();
  const auto is_own = [](const auto& stream) { return Turn::is_taken_by_this_thread(*stream); };
  const auto can_wait = [&] {
    return !loans_.empty() &&
           std::ranges::count(loans_, std::this_thread::get_id(), &Loan::borrower) == 0;
  };
  if (!can_wait() || std::ranges::any_of(timeline_.streams(), is_own)) {
    return false;
  }
  ++timeline_.host_waits;
  const auto traced =
      hooks::host_wait(timeline_.driver().trace, nullptr, hooks::WaitCause::memory, false);
  for (; can_wait(); forget_returned()) {
    lock.without([returned = loans_.front().returned] { returned.wait(); });
  }
  return true;
}

}  // namespace tenon::detail
