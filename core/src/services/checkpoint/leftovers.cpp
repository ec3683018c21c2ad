#include "services/checkpoint/leftovers.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>

#include "services/checkpoint/commit.hpp"
#include "support/log.hpp"

namespace tenon::checkpoint {
namespace {

constexpr std::size_t token_size = 16;

// Whether `text` is `pattern`, where '#' stands for a hexadecimal digit.
bool matches(std::string_view text, std::string_view pattern) {
  return std::ranges::equal(text, pattern, [](char c, char wanted) {
    return wanted == '#' ? (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f') : c == wanted;
  });
}

void remove_if_abandoned(const DraftPaths& paths) {
  File lock;
  try {
    // Over NFS the lock needs a file that is open for writing.
    lock = File(paths.lock(), O_RDWR | O_NOFOLLOW | O_NONBLOCK);
    if (::flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0) return;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) return;
  }
  ::unlink(paths.draft().c_str());
  ::unlink(paths.lock().c_str());
}

// Empty unless the file begins as an index does. It goes by the contents, since a user who keeps a
// save by copying its index may give that any name.
std::string text_if_index(const Path& path) {
  // Another user's private file must not stop the pruning for good.
  const bool unreadable = ::access(path.c_str(), R_OK) != 0 && errno == EACCES;
  if (unreadable && path.filename().native().find("index") == std::string::npos) return {};
  try {
    const File file = File::for_reading(path);
    const Input input = file.input();
    if (input.size > max_json_bytes || identify(input) != Format::index) return {};
    return input.read(0, input.size);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::io || error.code() == ErrorCode::out_of_memory) throw;
    return {};
  }
}

// Each save's shards, by its token.
using Saves = std::map<std::string, std::vector<std::string>>;

// It looks for "TOKEN-00001-of-", so an index that is damaged or of a later version counts too.
void keep_those_named(std::string_view text, Saves& unused) {
  constexpr std::size_t lead = token_size + 6;
  for (auto at = text.find("-of-", lead); at != text.npos; at = text.find("-of-", at + 1)) {
    unused.erase(std::string(text.substr(at - lead, token_size)));
  }
}

void prune(const Path& index, const std::vector<std::string>& names) {
  const Path folder = index.parent_path();
  const std::string prefix = shard_prefix(index);
  Saves unused;
  for (const std::string& name : names) {
    if (name.starts_with(prefix) &&
        matches(name.substr(prefix.size()), "################-#####-of-#####.safetensors")) {
      unused[name.substr(prefix.size(), token_size)].push_back(name);
    }
  }
  std::erase_if(unused, [&](const auto& save) {
    const DraftPaths paths{index, save.first};
    return !is_absent(paths.draft()) || !is_absent(paths.lock());
  });
  // Indexes are read after the drafts were seen to be gone, so they show any that was committed.
  if (!unused.empty() && !is_absent(index)) {
    const File file = File::for_reading(index);
    for (const auto& [tensor, shard] : parse_index(file.input())) keep_those_named(shard, unused);
  }
  for (auto name = names.begin(); name != names.end() && !unused.empty(); ++name) {
    // Closing a lock's file would release it.
    if (!name->starts_with(".tenon-")) keep_those_named(text_if_index(folder / *name), unused);
  }
  if (unused.empty()) return;
  // Another writer may have renamed this index and not yet made that durable.
  sync_folder(folder);
  for (const auto& [token, shards] : unused) {
    for (const std::string& name : shards) ::unlink((folder / name).c_str());
  }
}

template <typename Body>
void try_beside(const Path& target, const Body& body) {
  try {
    body();
  } catch (const std::exception& error) {
    detail::log(LogLevel::info,
                "old files stay beside " + in_quotes(target.native()) + ": " + error.what());
  }
}

}  // namespace

void remove_leftovers(const Path& target) {
  // The saves to go before a folder is listed again. Folders that share a count only wait longer.
  static std::array<std::atomic<std::int64_t>, 64> rests;
  const Path folder = target.parent_path();
  std::atomic<std::int64_t>& rest = rests[hash_value(folder) % rests.size()];
  if (rest-- > 0) return;
  try_beside(target, [&] {
    const std::vector<std::string> names = list_folder(folder);
    rest = static_cast<std::int64_t>(names.size() / files_listed_per_save);
    for (const std::string& name : names) {
      if (matches(name, ".tenon-################.tmp") ||
          matches(name, ".tenon-################.draft")) {
        remove_if_abandoned({target, name.substr(name.find('-') + 1, token_size)});
      }
    }
    if (target.native().ends_with(index_suffix)) prune(target, names);
  });
}

void remove_unused_shards(const Path& index) {
  try_beside(index, [&] { prune(index, list_folder(index.parent_path())); });
}

}  // namespace tenon::checkpoint
