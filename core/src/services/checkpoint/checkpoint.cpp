// Opening a checkpoint, and what can be done with one on no device.
#include <algorithm>

#include "services/checkpoint/blocks.hpp"
#include "services/checkpoint/checksum.hpp"
#include "services/checkpoint/model_folder.hpp"
#include "services/checkpoint/state.hpp"
#include "support/trace/hooks.hpp"

namespace tenon {
namespace checkpoint {
namespace {

using detail::CheckpointState;

using Parser = Header (*)(const Input&);

template <typename Read>
auto parse(const Read& parser, const File& file) {
  return with_context(in_quotes(file.path().native()) + " ", [&] { return parser(file.input()); });
}

void add_file(CheckpointState& state, const File& file, Header header) {
  for (Entry& entry : header.entries) {
    state.tensors.push_back({&file, header.data_start + entry.offset, std::move(entry)});
  }
  state.metadata.merge(header.metadata);
  state.has_checksums = state.has_checksums && header.has_checksums;
}

void add_arrays(CheckpointState& state, const File& file) {
  state.archive = parse([](const Input& input) { return Archive(input); }, file);
  for (const Archive::Member& member : state.archive->members()) {
    state.tensors.push_back(
        {&file, member.data_start, member.entry, &*state.archive, member.index});
  }
}

void add_shards(CheckpointState& state, const File& index_file, Parser parser) {
  const std::string index_name = in_quotes(index_file.path().native());
  std::map<std::string, std::vector<std::string>> names_by_shard;
  for (const auto& [name, shard] : parse(parse_index, index_file)) {
    names_by_shard[Path(shard).lexically_normal()].push_back(name);
    if (names_by_shard.size() > max_shards) {
      refuse(index_name + " names more shards than the limit of " + std::to_string(max_shards));
    }
  }
  std::uint64_t header_bytes = 0;
  for (const auto& [shard, names] : names_by_shard) {
    const Path path = index_file.path().parent_path() / shard;
    const File& file = state.files.emplace_back(
        with_context(index_name + " lacks a shard: ", [&] { return File::for_reading(path); }));
    Header header = parse(parser, file);
    header_bytes += header.data_start;
    if (header_bytes > max_shard_header_bytes) {
      refuse(index_name + " names shards whose headers together are past the limit of " +
             std::to_string(max_shard_header_bytes) + " bytes");
    }
    // The index decides what the checkpoint holds. Both lists are sorted.
    std::erase_if(header.entries, [&listed = names](const Entry& entry) {
      return !std::ranges::binary_search(listed, entry.name);
    });
    const auto missing = std::ranges::mismatch(names, header.entries, {}, {}, &Entry::name).in1;
    if (missing != names.end()) {
      refuse(index_name + " puts tensor " + in_quotes(*missing) + " in " + in_quotes(shard) +
             ", which does not have it");
    }
    add_file(state, file, std::move(header));
  }
  std::sort(state.tensors.begin(), state.tensors.end(),
            [](const Stored& a, const Stored& b) { return a.entry.name < b.entry.name; });
}

std::shared_ptr<const CheckpointState> open_checkpoint(const Path& given, Parser parser) {
  std::error_code ignored;
  const Path path = std::filesystem::is_directory(given, ignored) ? model_file_in(given) : given;
  for (;;) {
    auto state = std::make_shared<CheckpointState>();
    state->path = path;
    const File& file = state->files.emplace_back(File::for_reading(path));
    const Format format = parse(identify, file);
    if (format == Format::npz) {
      add_arrays(*state, file);
      return state;
    }
    if (format != Format::index) {
      Header header = parse(format == Format::npy ? parse_npy : parser, file);
      if (format == Format::npy) header.entries.front().name = path.stem();
      add_file(*state, file, std::move(header));
      return state;
    }
    try {
      add_shards(*state, file, parser);
      return state;
    } catch (const Error&) {
      // A save may have replaced the index just now, and removed the shards that this one names.
      if (file.is_current()) throw;
    }
  }
}

void verify_blocks(const CheckpointState& state, const Progress& progress) {
  auto traced = detail::hooks::load(state.path);
  std::vector<std::pair<const Stored*, std::uint64_t>> blocks;
  std::uint64_t total = 0;
  for (const Stored& tensor : state.tensors) {
    for (std::uint64_t block = 0; block < block_count(tensor.entry.bytes); ++block) {
      blocks.emplace_back(&tensor, block);
    }
    total += tensor.entry.bytes;
  }
  traced.set_bytes(total);
  Meter meter(progress, total);
  run_blocks(blocks.size(), state.threads_for(total), [&](std::size_t index, Scratch& scratch) {
    const auto [tensor, block] = blocks[index];
    const std::uint64_t offset = block * block_bytes;
    const auto bytes = scratch.stored(std::min(block_bytes, tensor->entry.bytes - offset));
    tensor->read(offset, bytes, scratch);
    tensor->check(block, checksum_of(bytes));
    meter.add(bytes.size());
  });
}

}  // namespace

void Stored::read(std::uint64_t offset, std::span<std::byte> bytes, Scratch& scratch) const {
  if (archive == nullptr) return file->read(position + offset, bytes);
  with_context(
      in_quotes(file->path().native()) + " has tensor " + in_quotes(entry.name) + ", which ",
      [&] { archive->read(member, position + offset, bytes, scratch.cursor); });
}

void Stored::check(std::uint64_t block, std::uint64_t checksum) const {
  if (entry.checksums.empty() || entry.checksums[block] == checksum) return;
  refuse(in_quotes(file->path().native()) + " is damaged: tensor " + in_quotes(entry.name) +
         " does not match its checksum in its bytes " + std::to_string(block * block_bytes) +
         " to " + std::to_string(std::min(entry.bytes, (block + 1) * block_bytes)) + if_edited);
}

}  // namespace checkpoint

using checkpoint::Stored;

const Stored* detail::CheckpointState::find(const std::string& name) const {
  const auto found = std::partition_point(
      tensors.begin(), tensors.end(), [&](const Stored& other) { return other.entry.name < name; });
  return found != tensors.end() && found->entry.name == name ? &*found : nullptr;
}

const Stored& detail::CheckpointState::at(const std::string& name) const {
  if (const Stored* found = find(name)) return *found;
  throw Error(ErrorCode::not_found, checkpoint::in_quotes(path) + " has no tensor " +
                                        checkpoint::in_quotes(name) +
                                        "; `tenon ckpt ls` lists those it has");
}

Checkpoint::Checkpoint(const std::string& path) : Checkpoint(path, Checksums::check) {}

Checkpoint::Checkpoint(const std::string& path, Checksums checksums) {
  using namespace checkpoint;
  const Parser parser =
      checksums == Checksums::ignore ? parse_edited_safetensors : parse_safetensors;
  state_ = needing_memory("opening", path, [&] { return open_checkpoint(path, parser); });
}

std::vector<std::string> Checkpoint::names() const {
  return checkpoint::needing_memory("listing", state_->path, [&] {
    std::vector<std::string> names;
    names.reserve(state_->tensors.size());
    for (const Stored& tensor : state_->tensors) names.push_back(tensor.entry.name);
    return names;
  });
}

bool Checkpoint::contains(const std::string& name) const { return state_->find(name) != nullptr; }
DType Checkpoint::dtype(const std::string& name) const { return state_->at(name).entry.dtype; }
Shape Checkpoint::shape(const std::string& name) const { return state_->at(name).entry.shape; }
const Metadata& Checkpoint::metadata() const { return state_->metadata; }
bool Checkpoint::has_checksums() const { return state_->has_checksums; }

void Checkpoint::verify(const Progress& progress) const {
  checkpoint::needing_memory("verifying", state_->path,
                             [&] { checkpoint::verify_blocks(*state_, progress); });
}

}  // namespace tenon
