#undef _FORTIFY_SOURCE  // which makes some of these functions inline

#include "checkpoint/file_calls.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <mutex>

namespace tenon::testing {
namespace {

struct Watch {
  std::string folder;
  std::function<int(const FileCall&)> observe;
  std::mutex mutex;
};

std::atomic<Watch*> watch = nullptr;
thread_local bool observing = false;

// Sets errno if the call is to fail.
bool fails(const char* name, const char* path, FileCall call = {}) {
  Watch* const current = watch;
  if (current == nullptr || observing || !std::string_view(path).starts_with(current->folder)) {
    return false;
  }
  const std::lock_guard lock(current->mutex);
  observing = true;
  call.name = name;
  call.path = path;
  const int code = current->observe(call);
  observing = false;
  if (code != 0) errno = code;
  return code != 0;
}

bool fails(const char* name, int descriptor, off_t offset = 0, std::string_view bytes = {}) {
  if (watch == nullptr) return false;
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return readlink(link.c_str(), path.data(), path.size() - 1) > 0 &&
         fails(name, path.data(), {.descriptor = descriptor, .offset = offset, .bytes = bytes});
}

}  // namespace

FileWatch::FileWatch(const std::string& folder, std::function<int(const FileCall&)> observe) {
  watch = new Watch{folder, std::move(observe)};
}

FileWatch::~FileWatch() { delete watch.exchange(nullptr); }

}  // namespace tenon::testing

using tenon::testing::fails;

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

#pragma GCC visibility push(default)
extern "C" {

int open(const char* path, int flags, ...) {
  mode_t mode = 0;
  if ((flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE) {
    va_list arguments;
    va_start(arguments, flags);
    mode = va_arg(arguments, mode_t);
    va_end(arguments);
  }
  return fails((flags & O_CREAT) != 0 ? "create" : "open", path) ? -1
                                                                 : REAL(open)(path, flags, mode);
}

int ftruncate(int file, off_t size) noexcept {
  return fails("resize", file) ? -1 : REAL(ftruncate)(file, size);
}

ssize_t pread(int file, void* bytes, size_t count, off_t offset) {
  return fails("read", file) ? -1 : REAL(pread)(file, bytes, count, offset);
}

ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  if (fails("write", file, offset, {static_cast<const char*>(bytes), count})) {
    return errno == tenon::testing::FileWatch::absorbed ? static_cast<ssize_t>(count) : -1;
  }
  return REAL(pwrite)(file, bytes, count, offset);
}

// Not passed on: only a power cut would show the difference, and the tests make thousands of saves.
int fsync(int file) { return fails("sync", file) ? -1 : 0; }

int flock(int file, int operation) noexcept {
  return fails("lock", file) ? -1 : REAL(flock)(file, operation);
}

int rename(const char* from, const char* to) noexcept {
  return fails("rename", to) ? -1 : REAL(rename)(from, to);
}

int unlink(const char* path) noexcept { return fails("unlink", path) ? -1 : REAL(unlink)(path); }

int mkdir(const char* path, mode_t mode) noexcept {
  return fails("mkdir", path) ? -1 : REAL(mkdir)(path, mode);
}
}
#pragma GCC visibility pop
