// Replacing a checkpoint atomically.
//
// A save draws a random token. It makes the draft ".tenon-TOKEN.tmp" first, and then any shards,
// whose names have the token too. Renaming the draft over the target commits the save.
//
// So a token whose draft is gone can never be committed again, and its shards are garbage unless
// the index names them. A lock on the draft tells whether its writer lives. Safety does not rest on
// the lock: a writer whose draft is removed under it fails at the rename, and harms nothing.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "services/checkpoint/file.hpp"

namespace tenon::checkpoint {

inline constexpr std::string_view index_suffix = ".index.json";

// The names of one save's files, which every rank works out alike.
struct DraftPaths {
  Path target;  // absolute
  std::string token;

  Path draft() const;
  Path shard(std::size_t index, std::size_t count) const;
};

// A save's files, from their creation until they are committed. Dropped before, it removes them.
class Draft {
 public:
  // First clears away what killed saves have left in the folder.
  explicit Draft(const Path& target);
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  const DraftPaths& paths() const { return paths_; }
  const File& file() const { return file_; }
  File create_shard(std::size_t index, std::size_t count);

  // Every file must have been written and synced. Afterwards the shards it replaced are removed.
  void commit();

 private:
  DraftPaths paths_;
  mode_t mode_ = 0666;
  File file_;
  std::vector<Path> shards_;
};

}  // namespace tenon::checkpoint
