// Keeping the files that Tenon opens off descriptors 0, 1 and 2.
#pragma once

#include <fcntl.h>
#include <unistd.h>

namespace tenon::hal {

// Call it before opening a file by any means. A program may have closed a standard stream, and a
// new file would get its number, and with it all that any thread prints. So each closed one gets a
// placeholder, for good: reading or writing it still fails with EBADF, and exec closes it.
//
// Loading libtenon calls it too, which covers a program that was started as `program >&-`.
inline void reserve_standard_descriptors() noexcept {
  int placeholder = -1;
  do {
    placeholder = ::open("/", O_PATH | O_CLOEXEC);
  } while (placeholder >= 0 && placeholder <= STDERR_FILENO);
  if (placeholder >= 0) ::close(placeholder);
}

}  // namespace tenon::hal
