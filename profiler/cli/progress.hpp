#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>

namespace tenon::profiler {

// One line on stderr, if that is a terminal, which is erased at the end.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (shown_) std::fputs("\r\033[K", stderr);
  }

  void show(const std::string& text) {
    if (isatty(STDERR_FILENO) == 0) return;
    std::fprintf(stderr, "\r\033[Ktenon-prof: %s", text.c_str());
    shown_ = true;
  }

 private:
  bool shown_ = false;
};

}  // namespace tenon::profiler
