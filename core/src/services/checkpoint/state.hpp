// What the handles and options of checkpoint.hpp hide.
#pragma once

#include <deque>
#include <optional>

#include "services/checkpoint/blocks.hpp"
#include "services/checkpoint/file.hpp"
#include "support/unshared.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/communicator.hpp"

namespace tenon::checkpoint {

// A tensor in an open file.
struct Stored {
  const File* file;
  std::uint64_t position;  // of its data in the file, or in its member
  Entry entry;
  // Set for an array of an .npz file, whose blocks one thread should read, in order.
  const Archive* archive = nullptr;
  std::uint64_t member = 0;

  // `offset` counts from the start of its data.
  void read(std::uint64_t offset, std::span<std::byte> bytes, Scratch& scratch) const;
  // Throws, naming the tensor, unless `checksum` is what the header has for that block.
  void check(std::uint64_t block, std::uint64_t checksum) const;
};

}  // namespace tenon::checkpoint

namespace tenon::detail {

struct CheckpointState {
  std::string path;
  std::deque<checkpoint::File> files;
  std::optional<checkpoint::Archive> archive;
  std::vector<checkpoint::Stored> tensors;  // sorted by name
  Metadata metadata;
  bool has_checksums = true;

  unsigned threads_for(std::uint64_t bytes) const {
    return archive ? 1 : checkpoint::threads_for(bytes);
  }
  const checkpoint::Stored* find(const std::string& name) const;
  // Throws if there is none.
  const checkpoint::Stored& at(const std::string& name) const;
};

struct LoadSettings {
  struct Rows {
    std::int64_t begin;
    std::int64_t end;
  };

  std::optional<std::vector<std::string>> only;
  std::map<std::string, Rows> rows;
  std::optional<DType> cast;
  Progress progress;
};

struct SaveSettings {
  struct Rows {
    std::int64_t begin;
    std::int64_t total;
  };

  Metadata metadata;
  std::optional<DType> cast;
  std::optional<std::uint64_t> shard_bytes;
  Progress progress;
  Communicator ranks;
  std::map<std::string, Rows> rows;
};

struct CheckpointAccess {
  static const CheckpointState& state(const Checkpoint& checkpoint) { return *checkpoint.state_; }

  template <typename Options>
  static const auto& settings(const Options& options) {
    using Settings = typename decltype(options.settings_)::element_type;
    static Settings& defaults = *new Settings{};  // a save may come during exit
    return options.settings_ ? *options.settings_ : defaults;
  }

  static PendingSave pending(std::shared_ptr<SaveState> state) {
    PendingSave handle;
    handle.state_ = std::move(state);
    return handle;
  }
};

}  // namespace tenon::detail
