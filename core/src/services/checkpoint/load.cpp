#include "services/checkpoint/load.hpp"

#include <algorithm>

#include "operators/transfer/file_access.hpp"
#include "runtime/submit/capture.hpp"
#include "services/checkpoint/checksum.hpp"
#include "services/checkpoint/ranges.hpp"
#include "support/trace/hooks.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace checkpoint {
namespace {

using detail::LoadSettings;

// What is wanted of one tensor, and where it goes.
struct Request {
  const Stored* stored;
  Shape shape;
  // Of the stored bytes.
  std::uint64_t begin;
  std::uint64_t end;
  // Set if the rows lie all over the file, and are picked once the whole tensor is loaded.
  std::optional<LoadSettings::Rows> rows_to_pick;
  Tensor tensor;
  // `tensor`, seen so that its row-major order is the file's.
  Tensor target;
  bool casts = false;

  // A checksum covers a whole block, so all of it is read.
  std::uint64_t read_begin() const {
    return stored->entry.checksums.empty() || begin == end ? begin
                                                           : begin / block_bytes * block_bytes;
  }
  std::uint64_t read_end() const {
    if (stored->entry.checksums.empty() || begin == end) return end;
    return std::min(stored->entry.bytes, block_count(end) * block_bytes);
  }
  // Whether the file's bytes go to the device as they are. A tensor takes one path or the other for
  // all its blocks, since not every device lets a file transfer and a copy share a buffer.
  bool is_direct() const {
    return !casts && !stored->entry.big_endian && stored->archive == nullptr &&
           target.is_contiguous() && read_begin() == begin && read_end() == end;
  }
};

void restrict_to_rows(Request& request, LoadSettings::Rows rows) {
  const Entry& entry = request.stored->entry;
  const auto refuse_rows = [&](const char* reason) {
    throw Error(ErrorCode::invalid_argument, "cannot load rows " + std::to_string(rows.begin) +
                                                 " to " + std::to_string(rows.end) + " of tensor " +
                                                 in_quotes(entry.name) + ", whose shape is " +
                                                 to_string(entry.shape) + ": " + reason);
  };
  if (entry.shape.empty() || rows.begin < 0 || rows.begin > rows.end || rows.end > entry.shape[0]) {
    refuse_rows("they are out of range");
  }
  if (entry.column_major) {
    request.rows_to_pick = rows;
    return;
  }
  const std::uint64_t row_bits = entry.bytes == 0 ? 0 : entry.bytes * 8 / entry.shape[0];
  if (row_bits * rows.begin % 8 != 0 || row_bits * rows.end % 8 != 0) {
    refuse_rows("they begin or end inside a byte");
  }
  request.begin = row_bits * rows.begin / 8;
  request.end = row_bits * rows.end / 8;
  request.shape[0] = rows.end - rows.begin;
}

// Sorted by name.
std::vector<Request> requests_for(const detail::CheckpointState& state,
                                  const LoadSettings& settings) {
  std::vector<const Stored*> wanted;
  if (settings.only) {
    for (const std::string& name : *settings.only) wanted.push_back(&state.at(name));
    std::ranges::sort(wanted);
    wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());
  } else {
    for (const Stored& stored : state.tensors) wanted.push_back(&stored);
  }
  for (const auto& [name, rows] : settings.rows) state.at(name);  // throws for a wrong name

  std::vector<Request> requests;
  for (const Stored* stored : wanted) {
    const Entry& entry = stored->entry;
    requests.push_back({stored, entry.shape, 0, entry.bytes});
    if (const auto rows = settings.rows.find(entry.name); rows != settings.rows.end()) {
      restrict_to_rows(requests.back(), rows->second);
    }
  }
  return requests;
}

void allocate(const Stream& stream, Request& request, std::optional<DType> cast) {
  const Entry& entry = request.stored->entry;
  request.tensor = empty(stream, request.shape, cast_dtype(entry.dtype, cast));
  request.target = request.tensor;
  const int rank = request.tensor.rank();
  for (int axis = 0; entry.column_major && axis < rank / 2; ++axis) {
    request.target = request.target.transpose(axis, rank - 1 - axis);
  }
  request.casts = request.tensor.dtype() != entry.dtype;
}

// Loads the block at `offset` in the stored tensor, and gives its size.
std::uint64_t load_block(const Stream& stream, const Request& request, std::uint64_t offset,
                         Scratch& scratch) {
  const Stored& stored = *request.stored;
  const bool checked = !stored.entry.checksums.empty();
  const std::uint64_t size = std::min(block_bytes, request.read_end() - offset);
  if (request.is_direct()) {
    Checksum checksum;
    detail::ByteObserver observe;
    if (checked) observe = [&](std::span<const std::byte> bytes) { checksum.add(bytes); };
    try {
      detail::read_file_range(
          stream, request.target,
          {stored.file->descriptor(), stored.position + offset, offset - request.begin, size},
          observe);
    } catch (const Error& error) {
      const std::string action = "cannot load tensor " + in_quotes(stored.entry.name);
      // A plugin's storage table has one status for a short file and a failing disk.
      with_context(action + ": ",
                   [&] { stored.file->require_bytes(stored.position + offset + size); });
      throw Error(error.code(), action + " from " + in_quotes(stored.file->path().native()) + ": " +
                                    error.what());
    }
    stored.check(offset / block_bytes, checksum.value());
    return size;
  }
  const std::span<std::byte> block = scratch.stored(size);
  stored.read(offset, block, scratch);
  if (checked) stored.check(offset / block_bytes, checksum_of(block));
  const std::uint64_t first = std::max(offset, request.begin);
  const auto wanted = block.subspan(first - offset, std::min(offset + size, request.end) - first);
  if (stored.entry.big_endian) swap_byte_order(wanted, stored.entry.dtype);
  const DType dtype = request.casts ? stored.entry.dtype : request.target.dtype();
  with_context("tensor " + in_quotes(stored.entry.name) + ": ", [&] {
    upload_range(stream, wanted, dtype, request.target, first - request.begin, scratch);
  });
  return size;
}

NamedTensors load_tensors(const Stream& stream, const detail::CheckpointState& state,
                          const LoadSettings& settings) {
  detail::refuse_in_capture(stream, "tenon::load");
  auto traced = detail::hooks::load(state.path);

  // All memory is taken first, so a model that does not fit fails before it is read.
  std::vector<Request> requests = requests_for(state, settings);
  std::vector<std::pair<const Request*, std::uint64_t>> blocks;
  std::uint64_t total = 0;
  for (Request& request : requests) {
    allocate(stream, request, settings.cast);
    for (auto offset = request.read_begin(); offset < request.read_end(); offset += block_bytes) {
      blocks.emplace_back(&request, offset);
    }
    total += request.read_end() - request.read_begin();
  }
  traced.set_bytes(total);
  Meter meter(settings.progress, total);
  run_blocks(blocks.size(), state.threads_for(total), [&](std::size_t index, Scratch& scratch) {
    const auto [request, offset] = blocks[index];
    const std::uint64_t size = load_block(stream, *request, offset, scratch);
    // An archive's checksum covers all the rows, wanted or not.
    if (const Stored& stored = *request->stored; stored.archive && offset + size == request->end) {
      stored.read(stored.entry.bytes, {}, scratch);
    }
    meter.add(size);
  });

  NamedTensors tensors;
  for (Request& request : requests) {
    if (const auto& rows = request.rows_to_pick) {
      request.tensor = clone(stream, request.tensor.slice(0, rows->begin, rows->end));
    }
    tensors.emplace_hint(tensors.end(), request.stored->entry.name, std::move(request.tensor));
  }
  return tensors;
}

}  // namespace

Tensor load_range(const Stream& stream, const Stored& stored, DType dtype, std::uint64_t offset,
                  std::uint64_t bytes, Scratch& scratch) {
  const bool casts = dtype != stored.entry.dtype;
  // Without a cast it goes by bytes, since a block may end inside a packed element.
  const std::uint64_t from = casts ? dtype_bits(stored.entry.dtype) / 8 : 1;
  const std::uint64_t to = casts ? dtype_bits(dtype) / 8 : 1;
  const Request request{
      .stored = &stored,
      .begin = offset / to * from,
      .end = (offset + bytes) / to * from,
      .target = empty(stream, {static_cast<std::int64_t>(bytes / to)}, casts ? dtype : DType::u8),
      .casts = casts};
  for (std::uint64_t next = request.read_begin(); next < request.read_end();) {
    next += load_block(stream, request, next, scratch);
  }
  return request.target;
}

}  // namespace checkpoint

using detail::CheckpointAccess;

LoadOptions& LoadOptions::only(std::vector<std::string> names) {
  detail::unshared(settings_).only = std::move(names);
  return *this;
}

LoadOptions& LoadOptions::rows(const std::string& name, std::int64_t begin, std::int64_t end) {
  detail::unshared(settings_).rows[name] = {begin, end};
  return *this;
}

LoadOptions& LoadOptions::cast(DType dtype) {
  checkpoint::check_cast(dtype);
  detail::unshared(settings_).cast = dtype;
  return *this;
}

LoadOptions& LoadOptions::progress(Progress progress) {
  detail::unshared(settings_).progress = std::move(progress);
  return *this;
}

NamedTensors load(const Stream& stream, const Checkpoint& checkpoint, const LoadOptions& options) {
  const detail::CheckpointState& state = CheckpointAccess::state(checkpoint);
  return checkpoint::needing_memory("loading", state.path, [&] {
    return checkpoint::load_tensors(stream, state, CheckpointAccess::settings(options));
  });
}

NamedTensors load(const Stream& stream, const std::string& path, const LoadOptions& options) {
  return load(stream, Checkpoint(path), options);
}

}  // namespace tenon
