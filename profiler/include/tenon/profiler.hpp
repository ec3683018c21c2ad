// Recording a region of a program from inside it. Link Tenon::profiler (libtenon_profiler).
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tenon/error.hpp"

namespace tenon::profiler {

// Records every thread and device of this process while it lives, into a file that
// `tenon-prof report` and Perfetto read. Work still queued when it stops is left out, so
// synchronise first.
class TENON_API Recording {
 public:
  // Events past `max_bytes` of file are dropped and counted; 0 means 1 GiB, and the most is
  // 64 GiB. Only the file's owner can read it. Throws Error if the file cannot be made, or (busy)
  // if the process is already being recorded.
  [[nodiscard]] explicit Recording(const std::string& path, std::uint64_t max_bytes = 0);
  // Stops, as the program's exit does too. An error is then logged, and an exit status of 0
  // becomes 1. To handle it instead, call `stop`.
  ~Recording();
  Recording(Recording&&) noexcept;
  Recording& operator=(Recording&&) noexcept;

  // Completes the file. Throws Error if it could not be written. Later calls do nothing.
  void stop();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon::profiler
