#pragma once

#include <string>
#include <string_view>

namespace tenon::profiler {

// A file to write that only its owner can read, since traces and reports hold command lines. It may
// be a pipe or a device too. Each failure throws Error.
class PrivateFile {
 public:
  // A file that is already there keeps its contents until the first write.
  explicit PrivateFile(std::string path);
  ~PrivateFile();
  PrivateFile(const PrivateFile&) = delete;
  PrivateFile& operator=(const PrivateFile&) = delete;

  void write(std::string_view bytes);
  // Some file systems tell of a failed write only here.
  void close();

 private:
  void claim();
  [[noreturn]] void fail() const;

  std::string path_;
  int file_ = -1;
  bool has_old_contents_ = false;
};

}  // namespace tenon::profiler
