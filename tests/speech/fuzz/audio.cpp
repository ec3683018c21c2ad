// Fuzzes what lies around FFmpeg: finding parts, reading past a header's length, and mixing.
#include "speech/audio.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "tenon/error.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("audio", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) < 0) std::abort();
  try {
    tenon::speech::AudioReader reader("/proc/self/fd/" + std::to_string(file), 1000);
    for (int i = 0; i < 4; ++i) {
      const std::vector<float> window = reader.next_window(2000);
      if (window.empty()) break;
      if (window.size() > 2000) std::abort();
      tenon::speech::is_silent(window, 1000);
    }
  } catch (const tenon::Error&) {
    return 0;
  }
  return 0;
}
