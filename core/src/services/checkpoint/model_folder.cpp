#include "services/checkpoint/model_folder.hpp"

#include <algorithm>
#include <set>

#include "support/log.hpp"

namespace tenon::checkpoint {
namespace {

const char* const single_name = "model.safetensors";
const char* const index_name = "model.safetensors.index.json";

// Many folders have an index that names only model.safetensors, or shards that are long gone.
bool may_have_newer_shards(const Path& folder) {
  const File index = File::for_reading(folder / index_name);
  const auto modified = [](const File& file) {
    const timespec time = file.status().st_mtim;
    return std::pair(time.tv_sec, time.tv_nsec);
  };
  if (modified(index) < modified(File::for_reading(folder / single_name))) return false;
  const std::set<Path> shards = shards_named_by(index);
  return !shards.empty() && !shards.contains(folder / single_name) &&
         std::ranges::none_of(shards, is_absent);
}

[[noreturn]] void refuse_folder(const Path& folder, std::vector<std::string> names) {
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
  throw Error(ErrorCode::not_found, "the folder " + in_quotes(folder.native()) + " has neither " +
                                        single_name + " nor " + index_name + hint);
}

}  // namespace

Path model_file_in(const Path& folder) {
  std::vector<std::string> names = list_folder(folder);
  const bool single = std::ranges::count(names, single_name) != 0;
  const bool sharded = std::ranges::count(names, index_name) != 0;
  if (!single && !sharded) refuse_folder(folder, std::move(names));
  if (single && sharded && may_have_newer_shards(folder)) {
    throw Error(ErrorCode::invalid_argument,
                "the folder " + in_quotes(folder.native()) + " holds two models: " + single_name +
                    ", and the shards of " + index_name +
                    ", which may be newer. Move one of the two away, or name the file to load");
  }
  return folder / (single ? single_name : index_name);
}

Path rival_of(const Path& path) {
  if (path.filename() == single_name) return path.parent_path() / index_name;
  return path.filename() == index_name ? path.parent_path() / single_name : Path();
}

void set_rival_aside(const Path& path) {
  const Path rival = rival_of(path);
  if (rival.empty() || is_absent(rival)) return;
  const Path kept = set_aside(rival, "replaced");
  sync_folder(path.parent_path());
  detail::log(LogLevel::warning, "the folder's earlier weights are now in " +
                                     in_quotes(kept.native()) + ", which you may remove");
}

}  // namespace tenon::checkpoint
