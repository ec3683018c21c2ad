#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace tenon::examples {

// One line on stderr that shows how far long work has come, and is erased with this object.
// It shows nothing unless stderr is a terminal.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label, bool wanted = true);
  ~ProgressBar() { erase(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // Cheap enough for every step: it draws at most ten times a second.
  void update(std::uint64_t done, std::uint64_t total, std::string_view note = {});
  // Makes room for other output, until the next update.
  void erase();

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  bool enabled_;
  bool drawn_ = false;
  Clock::time_point last_drawn_;
  // The first update, from which the rate is measured.
  Clock::time_point start_;
  std::uint64_t done_at_start_ = 0;
};

}  // namespace tenon::examples
