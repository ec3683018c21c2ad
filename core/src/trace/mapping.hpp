#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <string>

namespace tenon::detail::rings {

// A whole file in shared memory. `data` is null if it could not be mapped.
struct Mapping {
  std::shared_ptr<void> data;
  std::size_t size = 0;
};

// Maps the file at `path`; with `new_size`, makes it first. Its pages are claimed at once, so that
// a full file system fails here and not with SIGBUS later.
inline Mapping map_file(const std::string& path, std::size_t new_size = 0) {
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC | (new_size ? O_CREAT | O_EXCL : 0), 0600);
  if (file < 0) return {};
  struct stat status{};
  void* address = MAP_FAILED;
  if ((new_size == 0 || posix_fallocate(file, 0, static_cast<off_t>(new_size)) == 0) &&
      fstat(file, &status) == 0) {
    address =
        mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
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
