// A folder's owner holds a lock on a file in it, which the kernel lets go however the owner ends.
// The file gets its name only once it is locked, so whoever can lock it knows the owner is gone.
#include "record/ring_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tenon/error.hpp"
#include "tenon/hal/descriptor.hpp"

namespace tenon::profiler {
namespace {

namespace fs = std::filesystem;

constexpr const char* folder_prefix = "tenon-trace-";
constexpr const char* lock_name = "owner";

// What the lock file holds. It fits no folder but the one that it was written for: not a copy, and
// not one that was renamed to be kept.
std::string mark_of(const fs::path& folder) {
  struct stat status{};
  lstat(folder.c_str(), &status);
  return folder.filename().string() + " " + std::to_string(status.st_ino) + "\n";
}

bool has_mark(int lock, const fs::path& folder) {
  const std::string mark = mark_of(folder);
  std::string text(mark.size(), '\0');
  return read(lock, text.data(), text.size()) == std::ssize(text) && text == mark;
}

// Where this fails the folder still works, but is never taken for abandoned.
int take_lock(const fs::path& folder) {
  const fs::path draft = folder / "owner.new";
  const int lock = open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const std::string mark = mark_of(folder);
  if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0 &&
      write(lock, mark.data(), mark.size()) == std::ssize(mark)) {
    std::rename(draft.c_str(), (folder / lock_name).c_str());
  }
  return lock;
}

void remove_if_abandoned(const fs::path& folder) {
  struct stat status{};
  if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != geteuid()) {
    return;
  }
  const int lock = open((folder / lock_name).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC);
  if (lock < 0) return;
  std::error_code ignored;
  if (has_mark(lock, folder) && flock(lock, LOCK_EX | LOCK_NB) == 0)
    fs::remove_all(folder, ignored);
  close(lock);
}

void remove_abandoned_folders(const fs::path& parent) {
  std::error_code ignored;
  for (fs::directory_iterator entry(parent, ignored), end; entry != end; entry.increment(ignored)) {
    if (entry->path().filename().string().starts_with(folder_prefix)) {
      remove_if_abandoned(entry->path());
    }
  }
}

}  // namespace

std::vector<fs::path> RingFolder::usual_parents() {
  const char* temporary = std::getenv("TMPDIR");
  return {"/dev/shm", temporary != nullptr && *temporary != '\0' ? temporary : "/tmp"};
}

RingFolder::RingFolder(const std::vector<fs::path>& parents) {
  hal::reserve_standard_descriptors();
  for (const fs::path& parent : parents) {
    remove_abandoned_folders(parent);
    path_ = fs::absolute(parent / folder_prefix) += "XXXXXX";
    if (mkdtemp(path_.data()) == nullptr) continue;
    lock_ = take_lock(path_);
    return;
  }
  throw Error(ErrorCode::io, "cannot make " + path_ + ": " + std::strerror(errno));
}

RingFolder::~RingFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  if (lock_ >= 0) close(lock_);
}

}  // namespace tenon::profiler
