// Compiled kernels on disk, in a folder that processes and plugins share.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tenon::gpu {

// 32 hexadecimal digits that stand for the bytes.
std::string digest(std::string_view bytes);

// Nothing here fails: what cannot be read or written is named in a warning, and compiled again.
class DiskCache {
 public:
  static constexpr std::uintmax_t default_limit = std::uintmax_t{1} << 30;

  // `option` is a device's option `cache`: a folder, or "off".
  explicit DiskCache(std::optional<std::string_view> option, std::uintmax_t limit = default_limit);

  bool is_on() const { return !folder_.empty(); }
  // Empty if the entry is missing, damaged, or could have been written by another user.
  std::string read(const std::string& name) const;
  // Past the limit, the entries that were used longest ago are deleted.
  void write(const std::string& name, const std::string& binary) const;

 private:
  struct Writes;

  void prune() const;

  std::filesystem::path folder_;
  std::uintmax_t limit_;
  std::shared_ptr<Writes> writes_;
};

}  // namespace tenon::gpu
