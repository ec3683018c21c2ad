#include "common/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace tenon::examples {
namespace {

constexpr std::size_t bar_width = 20;

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string time_left(double seconds) {
  const auto whole = static_cast<std::int64_t>(seconds + 1);
  return (whole < 120 ? std::to_string(whole) + " s" : std::to_string(whole / 60) + " min") +
         " left";
}

}  // namespace

ProgressBar::ProgressBar(std::string label, bool wanted)
    : label_(std::move(label)), enabled_(wanted && isatty(STDERR_FILENO) != 0) {}

void ProgressBar::update(std::uint64_t done, std::uint64_t total, std::string_view note) {
  if (!enabled_ || total == 0) return;
  const Clock::time_point now = Clock::now();
  if (start_ == Clock::time_point{}) {
    start_ = now;
    done_at_start_ = done;
  }
  if (drawn_ && now - last_drawn_ < std::chrono::milliseconds(100)) return;

  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total));
  const auto filled = static_cast<std::size_t>(share * bar_width);
  std::string line = label_ + " [" + std::string(filled, '#') +
                     std::string(bar_width - filled, '.') + "] " +
                     std::to_string(static_cast<int>(share * 100)) + "%";
  if (!note.empty()) line.append("  ").append(note);
  if (done > done_at_start_ && done < total) {
    const double elapsed = std::chrono::duration<double>(now - start_).count();
    line += "  " + time_left(elapsed * static_cast<double>(total - done) /
                             static_cast<double>(done - done_at_start_));
  }
  // A line that wraps could not be erased.
  std::fprintf(stderr, "\r%s\033[K", line.substr(0, terminal_width() - 1).c_str());
  drawn_ = true;
  last_drawn_ = now;
}

void ProgressBar::erase() {
  if (drawn_) std::fputs("\r\033[K", stderr);
  drawn_ = false;
}

}  // namespace tenon::examples
