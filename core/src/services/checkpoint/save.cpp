#include "services/checkpoint/save.hpp"

#include <fcntl.h>

#include <algorithm>
#include <set>

#include "operators/transfer/file_access.hpp"
#include "services/checkpoint/blocks.hpp"
#include "services/checkpoint/checksum.hpp"
#include "services/checkpoint/commit.hpp"
#include "services/checkpoint/load.hpp"
#include "services/checkpoint/plan.hpp"
#include "services/checkpoint/ranges.hpp"
#include "support/trace/hooks.hpp"

namespace tenon {
namespace checkpoint {
namespace {

// What one rank has of one block of an entry.
struct Piece {
  std::size_t entry;
  std::uint64_t source_offset;  // in stored bytes, like the two below
  std::uint64_t offset;
  std::uint64_t bytes;
  std::uint64_t checksum = 0;
};

std::uint64_t block_size(const Entry& entry, std::uint64_t block) {
  return std::min(block_bytes, entry.bytes - block * block_bytes);
}

// One rank's side of a save. Each step ends with an exchange among all ranks:
//   1. they offer their tensors, and work out the same plan;
//   2. rank 0 creates the files at their full size;
//   3. each writes and syncs its shares of the data;
//   4. rank 0 writes the headers, which have the checksums, and commits.
class Writer {
 public:
  Writer(const Save& save, bool behind)
      : save_(save), ranks_(save.settings.ranks), behind_(behind), paths_{save.path, {}} {}

  // Gives the bytes that this rank wrote.
  std::uint64_t write(std::vector<Message> offers) {
    plan_ = make_plan(std::move(offers), ranks_.rank());
    const bool leads = ranks_.rank() == 0;
    std::vector<Message> tokens = on_all_ranks(ranks_, [&](Message& token) {
      if (leads) token.put(create_files());
    });
    paths_.token = tokens[0].text();
    std::vector<Message> reports = on_all_ranks(ranks_, [&](Message& own) { write_data(own); });
    on_all_ranks(ranks_, [&](Message&) {
      if (leads) finish(reports);
    });
    return own_bytes_;
  }

 private:
  File open_output(std::size_t index) const {
    const bool sharded = plan_.format == Format::index;
    return with_context(ranks_.rank() == 0 ? "" : "all ranks must share the folder: ", [&] {
      return File(sharded ? paths_.shard(index, plan_.outputs.size()) : paths_.draft(), O_RDWR);
    });
  }

  std::string create_files() {
    if (save_.before_writing) save_.before_writing();
    Draft& draft = draft_.emplace(save_.path);
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      // An NFS client that extends a file may write whole pages, over another rank's bytes.
      const std::uint64_t size = plan_.outputs[i].header.data_start + plan_.outputs[i].data_bytes;
      if (plan_.format == Format::index) {
        draft.create_shard(i, plan_.outputs.size()).resize(size);
      } else {
        draft.file().resize(size);
      }
    }
    return draft.paths().token;
  }

  // In the order of the file.
  std::vector<Piece> pieces_of(const Plan::Output& output) const {
    const std::vector<Entry>& entries = output.header.entries;
    std::vector<Piece> pieces;
    for (const Plan::Share& share : output.shares) {
      for (std::uint64_t offset = share.begin; offset < share.end; offset += pieces.back().bytes) {
        const std::uint64_t end = std::min(share.end, (offset / block_bytes + 1) * block_bytes);
        pieces.push_back({share.entry, offset - share.begin, offset, end - offset});
      }
    }
    std::sort(pieces.begin(), pieces.end(), [&](const Piece& a, const Piece& b) {
      return entries[a.entry].offset + a.offset < entries[b.entry].offset + b.offset;
    });
    return pieces;
  }

  void write_piece(const File& file, const Header& header, Piece& piece, Scratch& scratch) const {
    const Entry& entry = header.entries[piece.entry];
    const auto streamed = save_.streamed.find(entry.name);
    const bool whole = streamed == save_.streamed.end();
    const Tensor source = whole ? save_.tensors.at(entry.name)
                                : load_range(save_.stream, *streamed->second, entry.dtype,
                                             piece.source_offset, piece.bytes, scratch);
    const std::uint64_t offset = whole ? piece.source_offset : 0;
    const std::uint64_t position = header.data_start + entry.offset + piece.offset;
    if (!whole ||
        (source.dtype() == entry.dtype && source.is_contiguous() && !source.is_pinned())) {
      Checksum checksum;
      detail::write_file_range(save_.stream, source,
                               {file.descriptor(), position, offset, piece.bytes},
                               [&](std::span<const std::byte> bytes) { checksum.add(bytes); });
      piece.checksum = checksum.value();
    } else {
      const std::span<std::byte> bytes = scratch.stored(piece.bytes);
      download_range(save_.stream, source, offset, entry.dtype, bytes, scratch);
      piece.checksum = checksum_of(bytes);
      file.write(position, bytes);
    }
    if (piece.bytes >= block_bytes / 4) file.start_sync(position, piece.bytes);
  }

  void write_data(Message& report) {
    for (const Plan::Output& output : plan_.outputs) {
      for (const Plan::Share& share : output.shares) own_bytes_ += share.end - share.begin;
    }
    Meter meter(save_.settings.progress, own_bytes_);
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      const Plan::Output& output = plan_.outputs[i];
      if (output.shares.empty()) continue;
      const File file = open_output(i);
      std::vector<Piece> pieces = pieces_of(output);
      run_blocks(pieces.size(), behind_ ? 1 : threads_for(output.data_bytes),
                 [&](std::size_t index, Scratch& scratch) {
                   write_piece(file, output.header, pieces[index], scratch);
                   meter.add(pieces[index].bytes);
                 });
      file.sync();
      for (const Piece& piece : pieces) {
        for (const std::uint64_t field :
             {i, piece.entry, piece.offset, piece.bytes, piece.checksum}) {
          report.put(field);
        }
      }
    }
  }

  // Gives the blocks that several ranks wrote, as output, entry and block. No rank has seen all of
  // such a block's bytes.
  std::set<std::array<std::uint64_t, 3>> take_checksums(std::vector<Message>& reports) {
    std::set<std::array<std::uint64_t, 3>> shared;
    for (Message& report : reports) {
      while (!report.at_end()) {
        std::array<std::uint64_t, 5> fields{};
        for (std::uint64_t& field : fields) field = report.number();
        const auto [output, index, offset, bytes, checksum] = fields;
        Entry& entry = plan_.outputs.at(output).header.entries.at(index);
        const std::uint64_t block = offset / block_bytes;
        entry.checksums.at(block) = checksum;
        if (bytes != block_size(entry, block)) shared.insert({output, index, block});
      }
    }
    return shared;
  }

  void finish(std::vector<Message>& reports) {
    Scratch scratch;
    for (const auto& [output, index, block] : take_checksums(reports)) {
      Header& header = plan_.outputs[output].header;
      Entry& entry = header.entries[index];
      const std::span<std::byte> bytes = scratch.stored(block_size(entry, block));
      open_output(output).read(header.data_start + entry.offset + block * block_bytes, bytes);
      entry.checksums[block] = checksum_of(bytes);
    }
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      write_start(open_output(i), plan_.header_bytes(plan_.outputs[i]));
    }
    if (plan_.format == Format::index) write_start(draft_->file(), index_bytes());
    draft_->commit();
    if (save_.after_commit) save_.after_commit();
  }

  static void write_start(const File& file, const std::string& bytes) {
    file.write(0, std::as_bytes(std::span{bytes}));
    file.sync();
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
  const Communicator& ranks_;
  bool behind_;
  DraftPaths paths_;
  Plan plan_{};
  std::optional<Draft> draft_;  // on rank 0
  std::uint64_t own_bytes_ = 0;
};

std::string cannot_save(const Path& path) {
  return "cannot save " + in_quotes(path.native()) + ": ";
}

void write_checkpoint(const Save& save, bool behind) {
  auto traced = detail::hooks::save(save.path.native());
  std::vector<Message> offers = on_all_ranks(save.settings.ranks, [&](Message& offer) {
    if (!behind) wait_for_saves();
    with_context(cannot_save(save.path), [&] { make_offer(save, offer); });
  });
  with_context(cannot_save(save.path),
               [&] { traced.set_bytes(Writer(save, behind).write(std::move(offers))); });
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
    return make();
  } catch (...) {
    // The others are in the first exchange of their saves.
    on_all_ranks(detail::CheckpointAccess::settings(options).ranks, [](Message&) { throw; });
    throw;
  }
}

void Save::check() const {
  with_context(cannot_save(path), [&] {
    Message offer;
    make_offer(*this, offer);
    make_plan({offer}, 0);
  });
}

void Save::run() const { write_checkpoint(*this, false); }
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
    for (const std::string& name : names) {
      const checkpoint::Stored& stored = CheckpointAccess::state(source).at(name);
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
