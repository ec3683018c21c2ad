// POSIX files. Every failure is an Error with the path and the system's reason.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "services/checkpoint/format.hpp"

namespace tenon::checkpoint {

using Path = std::filesystem::path;

// Throws "cannot `action` `path`", with the reason that `code`, an errno, gives.
[[noreturn]] void throw_file_error(const std::string& action, const Path& path, int code);

class File {
 public:
  File() = default;
  // Takes the flags of open(2).
  File(Path path, int flags, mode_t mode = 0666);
  File(File&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(path_, other.path_);
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  // Refuses a folder, pipe or device, without blocking on it.
  static File for_reading(const Path& path);

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  struct stat status() const;
  // Whether the path still leads to this file.
  bool is_current() const;
  // Valid while this object stays where it is.
  Input input() const;

  // After a read has failed: throws ErrorCode::bad_data if the file has become shorter than this.
  void require_bytes(std::uint64_t count) const;

  // These move every byte, and may be called from several threads.
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;

  void resize(std::uint64_t bytes) const;
  // Lets the disk start on a range while later ones are still being written.
  void start_sync(std::uint64_t offset, std::uint64_t bytes) const;
  void sync() const;

 private:
  Path path_;
  int descriptor_ = -1;
};

// Throws for an empty path.
Path absolute_path(const std::string& path);
// True only if it surely is. A link that leads nowhere is there.
bool is_absent(const Path& path);
void rename_file(const Path& from, const Path& to);
// Renames the file to WORD-NAME, or else WORD-2-NAME and so on, and gives its new path.
Path set_aside(const Path& file, const std::string& word);
// Makes the folder's entries durable.
void sync_folder(const Path& folder);
// Makes the folder, with its parents, durably.
void make_folder(const Path& folder);
std::vector<std::string> list_folder(const Path& folder);
// Their paths. None if the file is no index.
std::set<Path> shards_named_by(const File& index);

}  // namespace tenon::checkpoint
