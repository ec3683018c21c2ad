#include "services/checkpoint/save.hpp"

#include <fcntl.h>

#include <algorithm>

#include "operators/transfer/file_access.hpp"
#include "services/checkpoint/background.hpp"
#include "services/checkpoint/blocks.hpp"
#include "services/checkpoint/checksum.hpp"
#include "services/checkpoint/commit.hpp"
#include "services/checkpoint/load.hpp"
#include "services/checkpoint/pieces.hpp"
#include "services/checkpoint/ranges.hpp"
#include "support/trace/hooks.hpp"

namespace tenon {
namespace checkpoint {
namespace {

// One rank's side of a save. Each step ends with an exchange among all ranks:
//   1. they offer their tensors;
//   2. they work out the same plan, and say how many bytes they will park;
//   3. rank 0 creates the files at their full size;
//   4. each writes and syncs its pieces, and takes the checksums of its replicas of others';
//   5. each compares those;
//   6. rank 0 moves the parked bytes, writes the headers, which have the checksums, and commits.
class Writer {
 public:
  Writer(const Save& save, bool behind)
      : save_(save),
        rank_(static_cast<std::uint64_t>(save.settings.ranks.rank())),
        behind_(behind),
        paths_{save.path, {}} {}

  // Gives the bytes that this rank wrote.
  std::uint64_t write(std::vector<Message> offers) {
    const Communicator& ranks = save_.settings.ranks;
    std::vector<Message> needs = on_all_ranks(ranks, [&](Message& need) {
      plan_ = make_plan(std::move(offers), ranks.rank());
      pieces_ = cut_pieces(plan_, rank_);
      need.put(pieces_.parked_bytes);
    });
    std::vector<Message> tokens = on_all_ranks(ranks, [&](Message& token) {
      place_parked_bytes(needs);
      if (rank_ == 0) token.put(create_files());
    });
    paths_.token = tokens[0].text();
    std::vector<Message> reports = on_all_ranks(ranks, [&](Message& own) { write_data(own); });
    on_all_ranks(ranks, [&](Message&) {
      written_ = take_pieces(std::move(reports), plan_.outputs.size());
      compare_replicas();
    });
    on_all_ranks(ranks, [&](Message&) {
      if (rank_ == 0) finish();
    });
    return own_bytes_;
  }

 private:
  bool sharded() const { return plan_.format == Format::index; }

  Path path_of(std::size_t output) const {
    return sharded() ? paths_.shard(output, plan_.outputs.size()) : paths_.draft();
  }

  std::uint64_t size_of(std::size_t output) const {
    return plan_.outputs[output].header.data_start + plan_.outputs[output].data_bytes;
  }

  File open_to_write(const Path& path) const {
    return with_context(rank_ == 0 ? "" : "all ranks must share the folder: ",
                        [&] { return File(path, O_WRONLY); });
  }

  void place_parked_bytes(std::vector<Message>& needs) {
    draft_bytes_ = sharded() ? 0 : size_of(0);
    for (std::size_t rank = 0; rank < needs.size(); ++rank) {
      const std::uint64_t bytes = needs[rank].number();
      if (bytes == 0) continue;
      if (rank == rank_) parking_start_ = whole_pages(draft_bytes_);
      draft_bytes_ = whole_pages(draft_bytes_) + bytes;
    }
  }

  std::string create_files() {
    if (save_.before_writing) save_.before_writing();
    Permissions permissions;
    if (save_.source) {
      for (const File& file : save_.source->files) permissions.limit_to(file);
    }
    Draft& draft = draft_.emplace(save_.path, std::move(permissions));
    paths_ = draft.paths();
    // At their full size, since a client that extends a file may undo another's doing so.
    draft.create(paths_.draft(), draft_bytes_);
    for (std::size_t i = 0; sharded() && i < plan_.outputs.size(); ++i) {
      draft.create(path_of(i), size_of(i));
    }
    return paths_.token;
  }

  // Takes the piece's checksum, and writes it unless it is a replica.
  void write_piece(const File& file, Piece& piece, Scratch& scratch) const {
    const Entry& entry = plan_.outputs[piece.output].header.entries[piece.entry];
    const auto streamed = save_.streamed.find(entry.name);
    const bool whole = streamed == save_.streamed.end();
    const Tensor source = whole ? save_.tensors.at(entry.name)
                                : load_range(save_.stream, *streamed->second, entry.dtype,
                                             piece.source_offset, piece.bytes, scratch);
    const std::uint64_t offset = whole ? piece.source_offset : 0;
    const DType dtype = whole ? entry.dtype : source.dtype();
    if (piece.writer == rank_ && piece.head + piece.tail == 0 && source.dtype() == dtype &&
        source.is_contiguous() && !source.is_pinned()) {
      Checksum checksum;
      detail::write_file_range(save_.stream, source,
                               {file.descriptor(), piece.position, offset, piece.bytes},
                               [&](std::span<const std::byte> bytes) { checksum.add(bytes); });
      piece.checksum = checksum.value();
    } else {
      const std::span<std::byte> bytes = scratch.stored(piece.bytes);
      with_context("tensor " + in_quotes(entry.name) + ": ",
                   [&] { download_range(save_.stream, source, offset, dtype, bytes, scratch); });
      piece.checksum = checksum_of(bytes);
      if (piece.writer != rank_) return;
      file.write(piece.position + piece.head,
                 bytes.subspan(piece.head, piece.bytes - piece.head - piece.tail));
      if (piece.head + piece.tail != 0) park(piece, bytes);
    }
    if (piece.bytes >= block_bytes / 4) file.start_sync(piece.position, piece.bytes);
  }

  void park(Piece& piece, std::span<const std::byte> bytes) const {
    std::vector<std::byte> ends(piece.head + piece.tail);
    std::ranges::copy(bytes.first(piece.head), ends.begin());
    std::ranges::copy_backward(bytes.last(piece.tail), ends.end());
    piece.parked += parking_start_;
    piece.parked_checksum = checksum_of(ends);
    parking_.write(piece.parked, ends);
  }

  unsigned thread_count(std::uint64_t bytes) const {
    if (behind_) return 1;
    return save_.source ? save_.source->threads_for(bytes) : threads_for(bytes);
  }

  void write_data(Message& report) {
    const auto is_own = [&](const Piece& piece) { return piece.writer == rank_; };
    for (const std::vector<Piece>& pieces : pieces_.by_output) {
      for (const Piece& piece : pieces) own_bytes_ += is_own(piece) ? piece.bytes : 0;
    }
    Meter meter(save_.settings.progress, own_bytes_);
    if (pieces_.parked_bytes != 0) parking_ = open_to_write(paths_.draft());
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      std::vector<Piece>& pieces = pieces_.by_output[i];
      const bool writes = std::ranges::any_of(pieces, is_own);
      const File file = writes ? open_to_write(path_of(i)) : File();
      run_blocks(pieces.size(), pieces.empty() ? 1 : thread_count(plan_.outputs[i].data_bytes),
                 [&](std::size_t index, Scratch& scratch) {
                   write_piece(file, pieces[index], scratch);
                   if (is_own(pieces[index])) meter.add(pieces[index].bytes);
                 });
      if (writes) file.sync();
      for (const Piece& piece : pieces) {
        if (is_own(piece)) put_piece(report, piece);
      }
    }
    if (pieces_.parked_bytes != 0) std::exchange(parking_, {}).sync();
  }

  void compare_replicas() const {
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      for (const Piece& piece : pieces_.by_output[i]) {
        if (piece.writer == rank_) continue;
        require_same_as_written(piece, written_[i], plan_.outputs[i].header, rank_);
      }
    }
  }

  void finish() {
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      const File file = open_to_write(path_of(i));
      move_parked_bytes(written_[i], paths_.draft(), file);
      gather_checksums(written_[i], file.path(), plan_.outputs[i].header);
      if (!sharded() && draft_bytes_ != size_of(i)) file.resize(size_of(i));
      draft_->finish(file, plan_.header_bytes(plan_.outputs[i]));
    }
    if (sharded()) {
      const File file = open_to_write(paths_.draft());
      if (draft_bytes_ != 0) file.resize(0);
      draft_->finish(file, index_bytes());
    }
    const auto put_in_place = [&] { draft_->commit(); };
    save_.commit ? save_.commit(put_in_place) : put_in_place();
  }

  std::string index_bytes() const {
    ShardIndex index;
    std::uint64_t total = 0;
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      const std::string shard = paths_.shard(i, plan_.outputs.size()).filename();
      for (const Entry& entry : plan_.outputs[i].header.entries) {
        index.emplace_hint(index.end(), entry.name, shard);
      }
      total += plan_.outputs[i].data_bytes;
    }
    return with_context("the index ", [&] { return write_index(index, total); });
  }

  const Save& save_;
  std::uint64_t rank_;
  bool behind_;
  DraftPaths paths_;
  Plan plan_{};
  Pieces pieces_;
  std::vector<std::vector<Piece>> written_;  // by all ranks
  std::uint64_t draft_bytes_ = 0;            // with what is parked in it
  std::uint64_t parking_start_ = 0;
  std::optional<Draft> draft_;  // on rank 0
  File parking_;
  std::uint64_t own_bytes_ = 0;
};

std::string cannot_save(const Path& path) {
  return "cannot save " + in_quotes(path.native()) + ": ";
}

void write_checkpoint(const Save& save, bool behind) {
  auto traced = detail::hooks::save(save.path.native());
  needing_memory("saving", save.path.native(), [&] {
    std::vector<Message> offers = on_all_ranks(save.settings.ranks, [&](Message& offer) {
      if (!behind) wait_for_earlier_saves();
      with_context(cannot_save(save.path), [&] { make_offer(save, offer); });
    });
    with_context(cannot_save(save.path),
                 [&] { traced.set_bytes(Writer(save, behind).write(std::move(offers))); });
  });
}

}  // namespace

Save::Save(Stream given_stream, const std::string& given_path, NamedTensors given_tensors,
           const SaveOptions& options)
    : stream(std::move(given_stream)),
      path(absolute_path(given_path)),
      tensors(std::move(given_tensors)),
      settings(detail::CheckpointAccess::settings(options)) {}

Save prepare(const SaveOptions& options, const std::function<Save()>& make) {
  try {
    return needing_memory("preparing a save", {}, make);
  } catch (...) {
    // The others are in the first exchange of their saves.
    on_all_ranks(detail::CheckpointAccess::settings(options).ranks, [](Message&) { throw; });
    throw;
  }
}

void Save::check() const {
  with_context(cannot_save(path), [&] {
    needing_memory("planning it", {}, [&] {
      Message offer;
      make_offer(*this, offer);
      make_plan({offer}, 0);
    });
  });
}

void Save::run() const {
  write_checkpoint(*this, false);
  throw_earlier_failure("has been written");
}

void Save::run_behind() const { write_checkpoint(*this, true); }

}  // namespace checkpoint

using detail::CheckpointAccess;

SaveOptions& SaveOptions::metadata(Metadata metadata) {
  detail::unshared(settings_).metadata = std::move(metadata);
  return *this;
}

SaveOptions& SaveOptions::cast(DType dtype) {
  checkpoint::check_cast(dtype);
  detail::unshared(settings_).cast = dtype;
  return *this;
}

SaveOptions& SaveOptions::shard_bytes(std::uint64_t bytes) {
  detail::unshared(settings_).shard_bytes = bytes;
  return *this;
}

SaveOptions& SaveOptions::progress(Progress progress) {
  detail::unshared(settings_).progress = std::move(progress);
  return *this;
}

SaveOptions& SaveOptions::across(const Communicator& communicator) {
  detail::unshared(settings_).ranks = communicator;
  return *this;
}

SaveOptions& SaveOptions::part(const std::string& name, std::int64_t first_row,
                               std::int64_t total_rows) {
  detail::unshared(settings_).rows[name] = {first_row, total_rows};
  return *this;
}

void save(const Stream& stream, const std::string& path, const NamedTensors& tensors,
          const SaveOptions& options) {
  checkpoint::prepare(options, [&] {
    return checkpoint::Save(stream, path, tensors, options);
  }).run();
}

void convert(const Stream& stream, const Checkpoint& source, const std::vector<std::string>& names,
             const std::string& path, const SaveOptions& options) {
  const auto make = [&] {
    checkpoint::Save save(stream, path, {}, options);
    save.source = &CheckpointAccess::state(source);
    for (const std::string& name : names) {
      const checkpoint::Stored& stored = save.source->at(name);
      if (stored.entry.column_major) {  // a block of the result lies all over the file
        save.tensors.merge(load(stream, source, LoadOptions().only({name})));
      } else {
        save.streamed[name] = &stored;
      }
    }
    return save;
  };
  checkpoint::prepare(options, make).run();
}

}  // namespace tenon
