// Replacing a checkpoint atomically.
//
// A save draws a random token, which is in the names of all its files. It makes its lock first,
// then the draft, and then any shards. Renaming the draft over the target commits the save.
//
// So a token whose draft is gone can never be committed again, and its shards are garbage unless
// an index names them. The lock tells whether the writer lives. It is an empty file of its own,
// since on SMB a locked file cannot be written through another descriptor. Safety does not rest on
// the lock: a writer whose draft is removed under it fails at the rename, and harms nothing.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "services/checkpoint/permissions.hpp"

namespace tenon::checkpoint {

inline constexpr std::string_view index_suffix = ".index.json";

// "model.safetensors-" for "model.safetensors.index.json".
std::string shard_prefix(const Path& index);

// The names of one save's files, which every rank works out alike.
struct DraftPaths {
  Path target;  // absolute
  std::string token;

  Path lock() const;
  Path draft() const;
  Path shard(std::size_t index, std::size_t count) const;
};

// A save's files, from their creation until they are committed. Dropped before, it removes them.
class Draft {
 public:
  // First clears away what killed saves have left in the folder. The files will be no more open
  // than `permissions`, nor than those that they replace.
  Draft(const Path& target, Permissions permissions);
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  const DraftPaths& paths() const { return paths_; }
  // Makes the draft, and after it each shard.
  void create(const Path& path, std::uint64_t bytes);
  // Writes the start of one of them, which is the last part, and syncs it.
  void finish(const File& file, const std::string& start) const;

  // Every file must be finished and closed. Afterwards the shards it replaced are removed.
  void commit();

 private:
  void release_lock();

  DraftPaths paths_;
  Permissions permissions_;
  File lock_;
  std::vector<Path> files_;  // the draft, and the shards
};

}  // namespace tenon::checkpoint
