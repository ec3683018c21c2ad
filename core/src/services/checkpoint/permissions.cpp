#include "services/checkpoint/permissions.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>

namespace tenon::checkpoint {
namespace {

constexpr const char* acl_name = "system.posix_acl_access";

bool has_no_acl() { return errno == ENODATA || errno == ENOTSUP; }

template <typename Get, typename Handle>
std::string acl_of(Get get, Handle handle, const Path& path) {
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t size = get(handle, acl_name, acl.data(), acl.size());
  if (size < 0 && !has_no_acl()) throw_file_error("examine", path, errno);
  return acl.substr(0, size < 0 ? 0 : static_cast<std::size_t>(size));
}

// What a mode surely allows to a user whose groups are not known.
mode_t for_any_group(mode_t mode, bool has_acl) {
  const mode_t everyone = has_acl ? 0 : mode & (mode >> 3) & 06;
  return (mode & 0600) | everyone << 3 | everyone;
}

}  // namespace

void Permissions::limit_to(const File& source) {
  limit_to(source.status(), acl_of(::fgetxattr, source.descriptor(), source.path()));
}

void Permissions::limit_to(const Path& source) {
  struct stat status{};
  try {
    if (::stat(source.c_str(), &status) != 0) throw_file_error("examine", source, errno);
    limit_to(status, acl_of(::getxattr, source.c_str(), source));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
  }
}

void Permissions::limit_to(const struct stat& status, const std::string& acl) {
  mode_ &= status.st_mode;
  if (!std::exchange(limited_, true)) {
    group_ = status.st_gid;
    acl_ = acl;
  } else if (group_ != status.st_gid || acl_ != acl) {
    mode_ = for_any_group(mode_, !acl_.empty() || !acl.empty());
    acl_.clear();
  }
}

void Permissions::apply(const File& file, mode_t usual) const {
  if (!limited_) return;
  const int descriptor = file.descriptor();
  const auto takes_group = [&] {
    return ::fchown(descriptor, static_cast<uid_t>(-1), group_) == 0 &&
           (acl_.empty() ? ::fremovexattr(descriptor, acl_name) == 0 || has_no_acl()
                         : ::fsetxattr(descriptor, acl_name, acl_.data(), acl_.size(), 0) == 0);
  };
  const mode_t wanted = mode_ & usual;
  const mode_t sure = for_any_group(mode_, !acl_.empty()) & usual;
  ::fchmod(descriptor, S_IRUSR | (wanted == sure || takes_group() ? wanted : sure));
}

}  // namespace tenon::checkpoint
