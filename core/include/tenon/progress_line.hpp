// Showing how far long work has come. It needs no library, so every tool can use it.
#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

namespace tenon {

// One line on stderr that is rewritten in place, and erased with this object. It shows nothing
// unless stderr is a terminal.
class ProgressLine {
 public:
  explicit ProgressLine(std::string label, bool wanted = true)
      : label_(std::move(label)), enabled_(wanted && isatty(STDERR_FILENO) != 0) {}
  ~ProgressLine() { erase(); }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  // Draws the label and `text`, for work whose size is not known.
  void show(std::string_view text) {
    if (!enabled_) return;
    // A line that wraps could not be erased.
    winsize size{};
    const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    std::fprintf(stderr, "\r%.*s\033[K", (known ? size.ws_col : 80) - 1,
                 (label_ + " ").append(text).c_str());
    drawn_ = true;
  }

  // Draws a bar and the time left. Cheap enough for every step: it draws ten times a second.
  void update(std::uint64_t done, std::uint64_t total, std::string_view note = {}) {
    if (!enabled_ || total == 0) return;
    const Clock::time_point now = Clock::now();
    if (start_ == Clock::time_point{}) {
      start_ = now;
      done_at_start_ = done;
    }
    if (drawn_ && now - last_update_ < std::chrono::milliseconds(100)) return;
    last_update_ = now;

    const std::uint64_t percent = std::min(done, total) * 100 / total;
    std::string text = "[" + std::string(percent / 5, '#') + std::string(20 - percent / 5, '.') +
                       "] " + std::to_string(percent) + "%";
    if (!note.empty()) text.append("  ").append(note);
    if (done > done_at_start_ && done < total) {
      const double share_left =
          static_cast<double>(total - done) / static_cast<double>(done - done_at_start_);
      const auto left =
          std::chrono::ceil<std::chrono::seconds>((now - start_) * share_left).count();
      text +=
          "  " + (left < 120 ? std::to_string(left) + " s" : std::to_string(left / 60) + " min");
      text += " left";
    }
    show(text);
  }

  // `update` as a `Progress` function, for loads and saves. It must not outlive this object.
  auto function() {
    return [this](std::uint64_t done, std::uint64_t total) { update(done, total); };
  }

  // Makes room for other output, until the line is next drawn.
  void erase() {
    if (std::exchange(drawn_, false)) std::fputs("\r\033[K", stderr);
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  bool enabled_;
  bool drawn_ = false;
  Clock::time_point last_update_;
  // The first update, from which the rate is measured.
  Clock::time_point start_;
  std::uint64_t done_at_start_ = 0;
};

}  // namespace tenon
