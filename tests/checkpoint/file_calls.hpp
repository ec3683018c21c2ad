// Watching and failing the calls that Tenon and its plugins make to the file system. The test
// program defines those functions itself, and passes each call but fsync on to the C library.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace tenon::testing {

struct FileCall {
  // "open", "create", "resize", "read", "write", "sync", "lock", "rename", "unlink" or "mkdir"
  std::string name;
  std::string path;
  int descriptor = -1;  // where the call takes one
  // Of a write.
  std::int64_t offset = 0;
  std::string_view bytes;
};

// While it exists, `observe` is shown each call on anything under `folder` before it is made, on
// the calling thread. It returns 0 to let the call go on, or the errno with which it fails.
// Calls that `observe` itself makes are not shown.
class FileWatch {
 public:
  // What `observe` returns for a write that is to succeed without reaching the file.
  static constexpr int absorbed = -1;

  FileWatch(const std::string& folder, std::function<int(const FileCall&)> observe);
  ~FileWatch();
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;
};

}  // namespace tenon::testing
