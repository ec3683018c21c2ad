#include "services/checkpoint/commit.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "services/checkpoint/leftovers.hpp"
#include "services/checkpoint/model_folder.hpp"

namespace tenon::checkpoint {
namespace {

std::string new_token(const Path& target) {
  std::uint64_t bits = 0;
  if (::getentropy(&bits, sizeof bits) != 0) throw_file_error("name a draft of", target, errno);
  return hexadecimal(bits);
}

std::string five_digits(std::size_t number) {
  const std::string digits = std::to_string(number);
  return std::string(5 - std::min<std::size_t>(5, digits.size()), '0') + digits;
}

void limit_to_checkpoint(Permissions& permissions, const Path& path) {
  permissions.limit_to(path);
  if (!path.native().ends_with(index_suffix) || ::access(path.c_str(), R_OK) != 0) return;
  for (const Path& shard : shards_named_by(File::for_reading(path))) permissions.limit_to(shard);
}

}  // namespace

std::string shard_prefix(const Path& index) {
  const std::string name = index.filename();
  return name.substr(0, name.size() - index_suffix.size()) + "-";
}

Path DraftPaths::lock() const { return target.parent_path() / (".tenon-" + token + ".tmp"); }
Path DraftPaths::draft() const { return target.parent_path() / (".tenon-" + token + ".draft"); }

Path DraftPaths::shard(std::size_t index, std::size_t count) const {
  return target.parent_path() / (shard_prefix(target) + token + "-" + five_digits(index + 1) +
                                 "-of-" + five_digits(count) + ".safetensors");
}

Draft::Draft(const Path& target, Permissions permissions)
    : paths_{target, {}}, permissions_(std::move(permissions)) {
  if (struct stat old{}; ::stat(target.c_str(), &old) == 0 && !S_ISREG(old.st_mode)) {
    throw Error(ErrorCode::invalid_argument,
                "it is a folder or a device; name a file, such as model.safetensors");
  }
  limit_to_checkpoint(permissions_, target);
  if (const Path rival = rival_of(target); !rival.empty()) limit_to_checkpoint(permissions_, rival);
  remove_leftovers(target);
  // Until it is locked, another writer can take a new lock for an abandoned one, and remove it.
  do {
    paths_.token = new_token(target);
    lock_ = File(paths_.lock(), O_RDWR | O_CREAT | O_EXCL);
    // Where the file system has no locks, no one can get this one either.
    while (::flock(lock_.descriptor(), LOCK_EX) != 0 && errno == EINTR) {
    }
  } while (is_absent(lock_.path()));
}

Draft::~Draft() {
  // If the draft is gone, the index may name the shards: NFS can fail a rename that took place.
  if (!files_.empty() && ::unlink(files_[0].c_str()) == 0) {
    for (std::size_t i = 1; i < files_.size(); ++i) ::unlink(files_[i].c_str());
  }
  release_lock();
}

void Draft::release_lock() {
  const File lock = std::move(lock_);
  if (lock.descriptor() >= 0) ::unlink(lock.path().c_str());
}

void Draft::create(const Path& path, std::uint64_t bytes) {
  files_.push_back(path);
  File(path, O_WRONLY | O_CREAT | O_EXCL, permissions_.first_mode()).resize(bytes);
}

void Draft::finish(const File& file, const std::string& start) const {
  file.write(0, std::as_bytes(std::span{start}));
  permissions_.apply(file, lock_.status().st_mode);
  file.sync();
}

void Draft::commit() {
  const Path folder = paths_.target.parent_path();
  const bool sharded = files_.size() > 1;
  if (sharded) sync_folder(folder);
  const bool replaces = !is_absent(paths_.target);
  rename_file(paths_.draft(), paths_.target);
  files_.clear();
  with_context("the new checkpoint is in place, but may not outlast a power cut: ",
               [&] { sync_folder(folder); });
  release_lock();
  with_context("the new checkpoint is in place, but so are the folder's earlier weights: ",
               [&] { set_rival_aside(paths_.target); });
  if (sharded && replaces) remove_unused_shards(paths_.target);
}

}  // namespace tenon::checkpoint
