// Saving and loading named tensors, as safetensors (single or sharded) and NumPy files.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenon/named_tensors.hpp"

namespace tenon {

namespace detail {
struct CheckpointState;
struct LoadSettings;
struct SaveSettings;
struct SaveState;
struct CheckpointAccess;
}  // namespace detail

class Communicator;

using Metadata = std::map<std::string, std::string>;
// Told the bytes done so far and in all. It is called on any thread, one call at a time; if it
// throws, the work stops with that error. An allocation may wait for a background save, so that
// save's function must not wait for a thread or a callback that allocates.
using Progress = std::function<void(std::uint64_t done, std::uint64_t total)>;

// `ignore` is for a safetensors file that another program has changed on purpose, keeping Tenon's
// metadata. It then opens as if it had no checksums.
enum class Checksums : int { check = 0, ignore = 1 };

// A checkpoint whose headers have been read. It keeps its files open, so it stays the same while
// a save replaces it.
class TENON_API Checkpoint {
 public:
  // `path` is a safetensors file, a shard index, an .npz file, an .npy file (whose tensor is named
  // after it), or a folder with model.safetensors or model.safetensors.index.json.
  explicit Checkpoint(const std::string& path);
  Checkpoint(const std::string& path, Checksums checksums);

  // Sorted.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;
  DType dtype(const std::string& name) const;
  Shape shape(const std::string& name) const;
  const Metadata& metadata() const;
  // Of the files that other programs wrote, only .npz files have any.
  bool has_checksums() const;

  // Reads all the data, on no device. Throws, naming the tensor, if a checksum does not match.
  void verify(const Progress& progress = {}) const;

 private:
  friend struct detail::CheckpointAccess;
  std::shared_ptr<const detail::CheckpointState> state_;
};

class TENON_API LoadOptions {
 public:
  // Loads these tensors, in place of all.
  LoadOptions& only(std::vector<std::string> names);
  // Loads the indices from `begin` up to `end` of that tensor's first axis.
  LoadOptions& rows(const std::string& name, std::int64_t begin, std::int64_t end);
  // Casts the f16, bf16, f32 and f64 tensors. Others keep their dtype. A finite value that would
  // become infinite is an error.
  LoadOptions& cast(DType dtype);
  LoadOptions& progress(Progress progress);

 private:
  friend struct detail::CheckpointAccess;
  std::shared_ptr<const detail::LoadSettings> settings_;
};

// New tensors on the stream's device. Returns when the data is read and its checksums verified.
TENON_API NamedTensors load(const Stream& stream, const Checkpoint& checkpoint,
                            const LoadOptions& options = {});
TENON_API NamedTensors load(const Stream& stream, const std::string& path,
                            const LoadOptions& options = {});

class TENON_API SaveOptions {
 public:
  // Keys that begin with "tenon." are reserved.
  SaveOptions& metadata(Metadata metadata);
  // Stores the f16, bf16, f32 and f64 tensors as `dtype`. Others keep theirs. A finite value that
  // would become infinite is an error.
  SaveOptions& cast(DType dtype);
  // The data that a shard holds at most, unless one tensor is larger. The default is 5 GB.
  SaveOptions& shard_bytes(std::uint64_t bytes);
  SaveOptions& progress(Progress progress);

  // Makes the save collective: every rank calls it, with a path to the same place on a file system
  // that all share, and either all return or all throw. The checkpoint holds every rank's tensors
  // and rank 0's metadata, and is like any other. A tensor that several ranks give must have the
  // same bits on each, and one of them writes it.
  SaveOptions& across(const Communicator& communicator);
  // Says that this rank's tensor `name` is a part: the rows from `first_row` on, of `total_rows`.
  // The ranks together give each row once.
  SaveOptions& part(const std::string& name, std::int64_t first_row, std::int64_t total_rows);

 private:
  friend struct detail::CheckpointAccess;
  std::shared_ptr<const detail::SaveSettings> settings_;
};

// Writes the values as of this place in the stream, and returns when they are on the disk. At every
// instant `path` holds the old checkpoint or the new one, whole. A path that ends in ".index.json"
// gets shards beside it, one that ends in ".npy" takes one tensor, and any other is a safetensors
// file, but ".npz" is refused. Every save first waits for the background saves. If one has failed
// with no one told, it is still written, and then throws that error. Values that were computed from
// bad data are not saved.
TENON_API void save(const Stream& stream, const std::string& path, const NamedTensors& tensors,
                    const SaveOptions& options = {});

// Like `save`, for the tensors of `source` with these names, and without its metadata. They pass
// through the device a block at a time, so they need not fit there. `path` may be the source's own.
// The new files are no more open than the source's. A safetensors file's name must end in
// ".safetensors" or have no suffix.
TENON_API void convert(const Stream& stream, const Checkpoint& source,
                       const std::vector<std::string>& names, const std::string& path,
                       const SaveOptions& options = {});

// A save in the background. Dropping the handle neither stops the save nor loses its error.
class TENON_API PendingSave {
 public:
  // Never blocks or throws. An empty handle is done.
  bool done() const;
  // Returns when the checkpoint is on the disk, or throws why it is not.
  void wait() const;

 private:
  friend struct detail::CheckpointAccess;
  std::shared_ptr<detail::SaveState> state_;
};

// Like `save`, but queues a snapshot of the tensors in device memory and returns. It blocks as
// `save` does if the snapshot does not fit, or if the save is across several ranks.
TENON_API PendingSave save_in_background(const Stream& stream, const std::string& path,
                                         const NamedTensors& tensors,
                                         const SaveOptions& options = {});

// Waits for the process's background saves, and throws the error of one that failed unless the
// program has already been given it. Exit waits too, and such an error then makes status 0 into 1.
TENON_API void wait_for_saves();

// The checkpoints of one training run, by step number. A save throws ErrorCode::busy if another job
// has the folder, or has saved in it since this object was made or last called `newest`.
class TENON_API CheckpointFolder {
 public:
  // The first save makes the folder. Each save leaves the last `keep` steps up to its own, or all
  // of them if `keep` is 0. It renames any above its own, which the run has abandoned.
  explicit CheckpointFolder(const std::string& path, int keep = 3);

  // Makes the folder, and takes it for this process until this object and its copies are gone.
  // Every save does so; calling it first refuses a second job before that has done any work. Of
  // several ranks, only rank 0 calls it.
  void claim() const;

  void save(const Stream& stream, std::int64_t step, const NamedTensors& tensors,
            const SaveOptions& options = {}) const;
  PendingSave save_in_background(const Stream& stream, std::int64_t step,
                                 const NamedTensors& tensors,
                                 const SaveOptions& options = {}) const;

  // Ascending; damaged ones too.
  std::vector<std::int64_t> steps() const;
  // The step to resume from: the highest that verifies, with a warning for each damaged one above
  // it. Empty if there are no steps. Throws if there are some, and all are damaged, or if one
  // cannot be read.
  std::optional<std::int64_t> newest() const;
  // What to give to `load` or `Checkpoint`.
  std::string path(std::int64_t step) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tenon
