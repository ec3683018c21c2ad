// Opening a checkpoint, and what can be done with one on no device.
#include <algorithm>

#include "services/checkpoint/blocks.hpp"
#include "services/checkpoint/checksum.hpp"
#include "services/checkpoint/state.hpp"
#include "support/log.hpp"
#include "support/trace/hooks.hpp"

namespace tenon {
namespace checkpoint {
namespace {

using detail::CheckpointState;

template <typename Result>
Result parse(Result (*parser)(const Input&), const File& file) {
  return with_context(in_quotes(file.path().native()) + " ", [&] { return parser(file.input()); });
}

// The file that stands for a Hugging Face model folder, chosen as transformers chooses it.
Path model_file_in(const Path& folder) {
  std::vector<std::string> names = list_folder(folder);
  const bool single = std::ranges::count(names, "model.safetensors") != 0;
  const bool sharded = std::ranges::count(names, "model.safetensors.index.json") != 0;
  if (single && sharded) {
    detail::log(LogLevel::warning,
                in_quotes(folder.native()) +
                    " has model.safetensors, which is used, and model.safetensors.index.json too");
  }
  if (single || sharded)
    return folder / (single ? "model.safetensors" : "model.safetensors.index.json");
  std::string hint;
  std::ranges::sort(names);
  for (const std::string& name : names) {
    if (name.ends_with(".safetensors") || name.ends_with(".safetensors.index.json")) {
      hint = "; name one of its files, such as " + in_quotes(name);
    } else if (hint.empty() && name.starts_with("pytorch_model")) {
      hint =
          "; its weights are a PyTorch pickle, which Tenon never runs: convert them to safetensors";
    }
  }
  throw Error(ErrorCode::not_found,
              "the folder " + in_quotes(folder.native()) +
                  " has neither model.safetensors nor model.safetensors.index.json" + hint);
}

void add_file(CheckpointState& state, const File& file, Header header) {
  for (Entry& entry : header.entries) {
    state.tensors.push_back({&file, header.data_start + entry.offset, std::move(entry)});
  }
  state.metadata.merge(header.metadata);
  state.has_checksums = state.has_checksums && header.has_checksums;
}

void add_shards(CheckpointState& state, const File& index_file) {
  std::map<std::string, std::vector<std::string>> names_by_shard;
  for (const auto& [name, shard] : parse(parse_index, index_file)) {
    names_by_shard[shard].push_back(name);
  }
  const std::string index_name = in_quotes(index_file.path().native());
  for (const auto& [shard, names] : names_by_shard) {
    const Path path = index_file.path().parent_path() / shard;
    const File& file = state.files.emplace_back(
        with_context(index_name + " lacks a shard: ", [&] { return File::for_reading(path); }));
    Header header = parse(parse_safetensors, file);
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

std::shared_ptr<const CheckpointState> open_checkpoint(const Path& given) {
  std::error_code ignored;
  const Path path = std::filesystem::is_directory(given, ignored) ? model_file_in(given) : given;
  for (;;) {
    auto state = std::make_shared<CheckpointState>();
    state->path = path;
    const File& file = state->files.emplace_back(File::for_reading(path));
    const Format format = parse(identify, file);
    if (format != Format::index) {
      Header header = parse(format == Format::npy ? parse_npy : parse_safetensors, file);
      if (format == Format::npy) header.entries.front().name = path.stem();
      add_file(*state, file, std::move(header));
      return state;
    }
    try {
      add_shards(*state, file);
      return state;
    } catch (const Error&) {
      // A save may have replaced the index just now, and removed the shards that this one names.
      if (file.is_current()) throw;
    }
  }
}

}  // namespace

void Stored::check(std::uint64_t block, std::uint64_t checksum) const {
  if (entry.checksums.empty() || entry.checksums[block] == checksum) return;
  refuse(in_quotes(file->path().native()) + " is damaged: tensor " + in_quotes(entry.name) +
         " does not match its checksum in its bytes " + std::to_string(block * block_bytes) +
         " to " + std::to_string(std::min(entry.bytes, (block + 1) * block_bytes)));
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

Checkpoint::Checkpoint(const std::string& path) : state_(checkpoint::open_checkpoint(path)) {}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> names;
  names.reserve(state_->tensors.size());
  for (const Stored& tensor : state_->tensors) names.push_back(tensor.entry.name);
  return names;
}

bool Checkpoint::contains(const std::string& name) const { return state_->find(name) != nullptr; }
DType Checkpoint::dtype(const std::string& name) const { return state_->at(name).entry.dtype; }
Shape Checkpoint::shape(const std::string& name) const { return state_->at(name).entry.shape; }
const Metadata& Checkpoint::metadata() const { return state_->metadata; }
bool Checkpoint::has_checksums() const { return state_->has_checksums; }

void Checkpoint::verify(const Progress& progress) const {
  using namespace checkpoint;
  auto traced = detail::hooks::load(state_->path);
  std::vector<std::pair<const Stored*, std::uint64_t>> blocks;
  std::uint64_t total = 0;
  for (const Stored& tensor : state_->tensors) {
    for (std::uint64_t block = 0; block < block_count(tensor.entry.bytes); ++block) {
      blocks.emplace_back(&tensor, block);
    }
    total += tensor.entry.bytes;
  }
  traced.set_bytes(total);
  Meter meter(progress, total);
  run_blocks(blocks.size(), threads_for(total), [&](std::size_t index, Scratch& scratch) {
    const auto [tensor, block] = blocks[index];
    const std::uint64_t offset = block * block_bytes;
    const auto bytes = scratch.stored(std::min(block_bytes, tensor->entry.bytes - offset));
    tensor->file->read(tensor->position + offset, bytes);
    tensor->check(block, checksum_of(bytes));
    meter.add(bytes.size());
  });
}

}  // namespace tenon
