#include "file/private_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "tenon/error.hpp"
#include "tenon/hal/descriptor.hpp"

namespace tenon::profiler {

PrivateFile::PrivateFile(std::string path) : path_(std::move(path)) {
  hal::reserve_standard_descriptors();
  file_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file_ < 0) fail();
  try {
    claim();
  } catch (...) {
    ::close(file_);
    throw;
  }
}

PrivateFile::~PrivateFile() {
  if (file_ >= 0) ::close(file_);
}

void PrivateFile::claim() {
  struct stat status{};
  if (fstat(file_, &status) != 0) fail();
  if (!S_ISREG(status.st_mode)) return;
  has_old_contents_ = true;
  // Unlike flock, this lock is not handed down to the recorded program.
  if (lockf(file_, F_TLOCK, 0) != 0 && (errno == EACCES || errno == EAGAIN)) {
    throw Error(ErrorCode::busy, "another recording is writing " + path_ + "; choose another file");
  }
  // Its owner is refused only by a file system that has no permissions, such as FAT.
  if (fchmod(file_, status.st_mode & S_IRWXU) != 0 && status.st_uid != geteuid()) {
    throw Error(ErrorCode::io, "cannot make " + path_ +
                                   " private, since it is another user's; choose another file");
  }
}

void PrivateFile::write(std::string_view bytes) {
  if (std::exchange(has_old_contents_, false) && ftruncate(file_, 0) != 0) fail();
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes.remove_prefix(written);
  }
}

void PrivateFile::close() {
  if (::close(std::exchange(file_, -1)) != 0) fail();
}

void PrivateFile::fail() const {
  throw Error(ErrorCode::io, "cannot write " + path_ + ": " + std::strerror(errno));
}

}  // namespace tenon::profiler
