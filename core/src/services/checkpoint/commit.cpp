#include "services/checkpoint/commit.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <set>

#include "support/log.hpp"

namespace tenon::checkpoint {
namespace {

// Whether `text` is `pattern`, where '#' stands for a hexadecimal digit.
bool matches(std::string_view text, std::string_view pattern) {
  return std::ranges::equal(text, pattern, [](char c, char wanted) {
    return wanted == '#' ? (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f') : c == wanted;
  });
}

std::string new_token() {
  std::random_device source;
  return hexadecimal(std::uint64_t{source()} << 32 | source());
}

// "model.safetensors-" for "model.safetensors.index.json".
std::string shard_prefix(const Path& index) {
  const std::string name = index.filename();
  return name.substr(0, name.size() - index_suffix.size()) + "-";
}

std::string five_digits(std::size_t number) {
  const std::string digits = std::to_string(number);
  return std::string(5 - std::min<std::size_t>(5, digits.size()), '0') + digits;
}

bool is_absent(const Path& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) != 0 && errno == ENOENT;
}

void remove_if_abandoned(const Path& draft) {
  // Over NFS the lock needs a file that is open for writing.
  const int descriptor = ::open(draft.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) ::unlink(draft.c_str());
  ::close(descriptor);
}

void remove_unused_shards(const Path& index, const std::vector<std::string>& names) {
  const Path folder = index.parent_path();
  const std::string prefix = shard_prefix(index);
  std::set<std::string> unused;
  for (const std::string& name : names) {
    if (name.starts_with(prefix) &&
        matches(name.substr(prefix.size()), "################-#####-of-#####.safetensors") &&
        is_absent(DraftPaths{index, name.substr(prefix.size(), 16)}.draft())) {
      unused.insert(name);
    }
  }
  // The user may have kept an earlier save by copying or renaming its index.
  std::set<Path> indexes{index};
  for (const std::string& name : names) {
    if (name.find(".index.json") != std::string::npos) indexes.insert(folder / name);
  }
  // They are read after the drafts were seen to be gone, so they show any that was committed.
  for (const Path& each : indexes) {
    if (unused.empty() || is_absent(each)) continue;
    const File file = File::for_reading(each);
    for (const auto& [tensor, shard] : parse_index(file.input())) unused.erase(shard);
  }
  if (unused.empty()) return;
  // Another writer may have renamed this index and not yet made that durable.
  sync_folder(folder);
  for (const std::string& name : unused) ::unlink((folder / name).c_str());
}

// What it cannot remove costs only space, and the next save tries again.
void remove_leftovers(const Path& target) {
  try {
    const std::vector<std::string> names = list_folder(target.parent_path());
    for (const std::string& name : names) {
      if (matches(name, ".tenon-################.tmp")) {
        remove_if_abandoned(target.parent_path() / name);
      }
    }
    if (target.native().ends_with(index_suffix)) remove_unused_shards(target, names);
  } catch (const Error& error) {
    detail::log(LogLevel::info,
                "old files stay beside " + in_quotes(target.native()) + ": " + error.what());
  }
}

}  // namespace

Path DraftPaths::draft() const { return target.parent_path() / (".tenon-" + token + ".tmp"); }

Path DraftPaths::shard(std::size_t index, std::size_t count) const {
  return target.parent_path() / (shard_prefix(target) + token + "-" + five_digits(index + 1) +
                                 "-of-" + five_digits(count) + ".safetensors");
}

Draft::Draft(const Path& target) : paths_{target, {}} {
  if (struct stat old{}; ::stat(target.c_str(), &old) == 0) {
    if (!S_ISREG(old.st_mode)) {
      throw Error(ErrorCode::invalid_argument,
                  "it is a folder or a device; name a file, such as model.safetensors");
    }
    mode_ = (old.st_mode & 0666) | 0600;  // a private checkpoint stays private
  }
  remove_leftovers(target);
  // Until it is locked, another writer can take a new draft for an abandoned one, and remove it.
  do {
    paths_.token = new_token();
    file_ = File(paths_.draft(), O_RDWR | O_CREAT | O_EXCL, mode_);
    // Where the file system has no locks, no one can get this one either.
    while (::flock(file_.descriptor(), LOCK_EX) != 0 && errno == EINTR) {
    }
  } while (is_absent(paths_.draft()));
}

Draft::~Draft() {
  // If the draft is gone, the index may name the shards: NFS can fail a rename that took place.
  if (file_.descriptor() < 0 || ::unlink(file_.path().c_str()) != 0) return;
  for (const Path& shard : shards_) ::unlink(shard.c_str());
}

File Draft::create_shard(std::size_t index, std::size_t count) {
  File file(paths_.shard(index, count), O_RDWR | O_CREAT | O_EXCL, mode_);
  shards_.push_back(file.path());
  return file;
}

void Draft::commit() {
  const Path folder = paths_.target.parent_path();
  if (!shards_.empty()) sync_folder(folder);
  if (std::rename(file_.path().c_str(), paths_.target.c_str()) != 0) {
    throw_file_error("rename", file_.path(), errno);
  }
  file_ = File();
  with_context("the new checkpoint is in place, but may not outlast a power cut: ",
               [&] { sync_folder(folder); });
  if (!shards_.empty()) remove_leftovers(paths_.target);
}

}  // namespace tenon::checkpoint
