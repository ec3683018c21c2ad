#include "services/checkpoint/file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "support/file_io.hpp"
#include "tenon/hal/descriptor.hpp"

namespace tenon::checkpoint {
namespace {

// Repeats a system call that a signal interrupts.
template <typename Call>
auto uninterrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

void throw_file_error(const std::string& action, const Path& path, int code) {
  throw Error(code == ENOENT ? ErrorCode::not_found : ErrorCode::io,
              "cannot " + action + " " + in_quotes(path.native()) + ": " +
                  std::generic_category().message(code));
}

File::File(Path path, int flags, mode_t mode) : path_(std::move(path)) {
  hal::reserve_standard_descriptors();
  descriptor_ = uninterrupted([&] { return ::open(path_.c_str(), flags | O_CLOEXEC, mode); });
  if (descriptor_ < 0) throw_file_error((flags & O_CREAT) != 0 ? "create" : "open", path_, errno);
}

// Whatever was written has been synced, or is being thrown away: an error here tells nothing.
File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

File File::for_reading(const Path& path) {
  File file(path, O_RDONLY | O_NONBLOCK);
  if (!S_ISREG(file.status().st_mode)) {
    throw Error(ErrorCode::invalid_argument, in_quotes(path.native()) + " is not a regular file");
  }
  return file;
}

struct stat File::status() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) throw_file_error("examine", path_, errno);
  return status;
}

bool File::is_current() const {
  const struct stat opened = status();
  struct stat named{};
  return ::stat(path_.c_str(), &named) == 0 && named.st_dev == opened.st_dev &&
         named.st_ino == opened.st_ino;
}

Input File::input() const {
  return {static_cast<std::uint64_t>(status().st_size),
          [this](std::uint64_t offset, std::uint64_t count) {
            std::string bytes(count, '\0');
            read(offset, std::as_writable_bytes(std::span{bytes}));
            return bytes;
          }};
}

void File::require_bytes(std::uint64_t count) const {
  const auto size = static_cast<std::uint64_t>(status().st_size);
  if (size >= count) return;
  refuse(in_quotes(path_.native()) + " was truncated while it was open: expected at least " +
         std::to_string(count) + " bytes, but it has " + std::to_string(size));
}

void File::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  const int error = detail::read_all(descriptor_, offset, bytes);
  if (error == 0) return;
  require_bytes(offset + bytes.size());
  throw_file_error("read", path_, error);
}

void File::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  const int error = detail::write_all(descriptor_, offset, bytes);
  if (error != 0) throw_file_error("write", path_, error);
}

void File::resize(std::uint64_t bytes) const {
  if (uninterrupted([&] { return ::ftruncate(descriptor_, static_cast<off_t>(bytes)); }) != 0) {
    throw_file_error("extend", path_, errno);
  }
}

void File::start_sync(std::uint64_t offset, std::uint64_t bytes) const {
  // Only a hint: `sync` reports whatever goes wrong with these pages.
  ::sync_file_range(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(bytes),
                    SYNC_FILE_RANGE_WRITE);
}

void File::sync() const {
  if (uninterrupted([&] { return ::fsync(descriptor_); }) != 0) {
    throw_file_error("sync", path_, errno);
  }
}

Path absolute_path(const std::string& path) {
  std::error_code error;
  Path absolute = std::filesystem::absolute(path, error);
  if (error) throw_file_error("use the path", path, error.value());
  return absolute;
}

bool is_absent(const Path& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) != 0 && errno == ENOENT;
}

void rename_file(const Path& from, const Path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) throw_file_error("rename", from, errno);
}

Path set_aside(const Path& file, const std::string& word) {
  for (int number = 1;; ++number) {
    const std::string prefix = word + (number == 1 ? "-" : "-" + std::to_string(number) + "-");
    Path kept = file.parent_path() / (prefix + file.filename().native());
    struct stat status{};
    if (::lstat(kept.c_str(), &status) == 0) continue;
    if (errno != ENOENT) throw_file_error("rename", file, errno);
    rename_file(file, kept);
    return kept;
  }
}

void sync_folder(const Path& folder) {
  const File file(folder, O_RDONLY | O_DIRECTORY);
  // Some network file systems have no such call for folders, and say so with EINVAL.
  if (uninterrupted([&] { return ::fsync(file.descriptor()); }) != 0 && errno != EINVAL) {
    throw_file_error("sync", folder, errno);
  }
}

void make_folder(const Path& folder) {
  std::error_code ignored;
  if (std::filesystem::is_directory(folder, ignored)) return;
  const Path parent = folder.parent_path();
  if (parent != folder) make_folder(parent);
  if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) {
    throw_file_error("make the folder", folder, errno);
  }
  sync_folder(parent);
}

std::vector<std::string> list_folder(const Path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  hal::reserve_standard_descriptors();
  std::filesystem::directory_iterator entry(folder, error);
  for (; !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) throw_file_error("list", folder, error.value());
  return names;
}

std::set<Path> shards_named_by(const File& index) {
  std::set<std::string> names;
  try {
    for (const auto& [tensor, shard] : parse_index(index.input())) names.insert(shard);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::io || error.code() == ErrorCode::out_of_memory) throw;
  }
  std::set<Path> paths;
  for (const std::string& name : names) {
    paths.insert(index.path().parent_path() / Path(name).lexically_normal());
  }
  return paths;
}

}  // namespace tenon::checkpoint
