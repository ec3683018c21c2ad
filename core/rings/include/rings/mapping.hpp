#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "tenon/hal/descriptor.hpp"

namespace tenon::detail::rings {

// A whole file in shared memory. `data` is null if it could not be mapped.
struct Mapping {
  std::shared_ptr<void> data;
  std::size_t size = 0;
};

// Puts memory behind a mapped range, so that a full file system fails here and not with SIGBUS at
// the first write. Kernels before 5.14 cannot, and get the benefit of the doubt.
inline bool claim_pages(void* begin, void* end) noexcept {
  char* first = static_cast<char*>(begin);
  first -= reinterpret_cast<std::uintptr_t>(first) % sysconf(_SC_PAGESIZE);
  const int saved = errno;
  const bool claimed =
      madvise(first, static_cast<char*>(end) - first, MADV_POPULATE_WRITE) == 0 || errno == EINVAL;
  errno = saved;
  return claimed;
}

// Maps the file at `path`; with `new_size`, makes it first, with only its first 4 KiB claimed.
inline Mapping map_file(const std::string& path, std::size_t new_size = 0) {
  hal::reserve_standard_descriptors();
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC | (new_size ? O_CREAT | O_EXCL : 0), 0600);
  if (file < 0) return {};
  struct stat status{};
  void* address = MAP_FAILED;
  if ((new_size == 0 || (posix_fallocate(file, 0, 4096) == 0 &&
                         ftruncate(file, static_cast<off_t>(new_size)) == 0)) &&
      fstat(file, &status) == 0) {
    address = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  close(file);
  if (address == MAP_FAILED) {
    if (new_size != 0) unlink(path.c_str());
    return {};
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  return {{address, [size](void* start) { munmap(start, size); }}, size};
}

}  // namespace tenon::detail::rings
