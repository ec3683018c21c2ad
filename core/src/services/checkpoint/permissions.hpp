// Keeping a new file no more open than those that it replaces or was made from.
#pragma once

#include <string>

#include "services/checkpoint/file.hpp"

namespace tenon::checkpoint {

// What all of some files allow.
class Permissions {
 public:
  void limit_to(const File& source);
  // Follows links. Does nothing if there is no such file.
  void limit_to(const Path& source);

  // What to create a file with: it is private until `apply`, if there is any limit.
  mode_t first_mode() const { return limited_ ? 0600 : 0666; }
  // `usual` is the mode that new files get in its folder. Where the file system refuses a change,
  // the file stays the less open.
  void apply(const File& file, mode_t usual) const;

 private:
  void limit_to(const struct stat& status, const std::string& acl);

  bool limited_ = false;
  mode_t mode_ = 0666;
  // Whom the mode's middle bits are for.
  gid_t group_ = 0;
  std::string acl_;
};

}  // namespace tenon::checkpoint
