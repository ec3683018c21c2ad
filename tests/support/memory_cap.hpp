// Running a function or a program with little memory, so that a reader that takes too much fails
// its test and not the machine. The cap is RLIMIT_DATA: private writable memory, which includes
// each new thread's stack. Sanitizers need memory of their own, so under them nothing is capped.
#pragma once

#include <sys/resource.h>

#include <cstdint>

#include "support/support.hpp"

namespace tenon::testing {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool memory_can_be_capped = false;
#else
inline constexpr bool memory_can_be_capped = true;
#endif

// While it exists, this process can take only `bytes` more than it has now.
class MemoryCap {
 public:
  explicit MemoryCap(std::uint64_t bytes) {
    const std::string status = read_file("/proc/self/status");
    const std::uint64_t taken = std::stoull(status.substr(status.find("VmData:") + 7)) << 10;
    getrlimit(RLIMIT_DATA, &before_);
    const rlimit capped{taken + bytes, before_.rlim_max};
    if (memory_can_be_capped && setrlimit(RLIMIT_DATA, &capped) != 0) {
      throw std::runtime_error("cannot cap the memory");
    }
  }
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;
  ~MemoryCap() { setrlimit(RLIMIT_DATA, &before_); }

 private:
  rlimit before_{};
};

// Like `thrown_by`, where `body` can take only `bytes`. Past them it gives "std::bad_alloc".
template <typename Body>
std::string thrown_under_cap(std::uint64_t bytes, Body&& body) {
  return thrown_by([&] {
    const MemoryCap cap(bytes);
    body();
  });
}

// Like `run`, for a program that can take `bytes` in all.
inline Outcome run_capped(std::uint64_t bytes, std::vector<std::string> words) {
  if (memory_can_be_capped) {
    words.insert(words.begin(), {"prlimit", "--data=" + std::to_string(bytes), "--core=0", "env"});
  }
  return run(words);
}

}  // namespace tenon::testing
