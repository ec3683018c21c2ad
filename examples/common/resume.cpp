#include "common/resume.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

namespace tenon::examples {
namespace {

// The first save would find this out too, but only after the steps that it was to keep.
void require_writable(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error)
    throw Error(ErrorCode::io, "cannot save in " + folder.string() + ": " + error.message());
}

}  // namespace

std::string fingerprint(std::string_view data) {
  std::uint32_t hash = 2166136261;  // FNV-1a
  for (const char byte : data) hash = (hash ^ static_cast<unsigned char>(byte)) * 16777619;
  return "with hash " + std::to_string(hash);
}

std::int64_t resume(const CheckpointFolder& folder, const Metadata& identity,
                    std::string_view folder_flag, const AdamW& optimizer, bool quiet) {
  const std::optional<std::int64_t> step = folder.newest();
  if (!step) {
    require_writable(std::filesystem::path(folder.path(0)).parent_path());
    return 0;
  }
  const std::string path = folder.path(*step);
  const Checkpoint checkpoint(path);
  std::string differences;
  for (const auto& [name, value] : identity) {
    const auto saved = checkpoint.metadata().find(name);
    if (saved == checkpoint.metadata().end()) {
      throw Error(ErrorCode::bad_data, path + " is not a checkpoint of this program");
    }
    if (saved->second == value) continue;
    if (!differences.empty()) differences += "; and ";
    differences += "--" + name + " " + saved->second + ", not " + value;
  }
  if (!differences.empty()) {
    throw Error(ErrorCode::invalid_argument,
                path + " is from a run with " + differences +
                    ". Resume with the same, or start anew with another " +
                    std::string(folder_flag));
  }
  optimizer.restore(checkpoint);
  if (!quiet) std::fprintf(stderr, "Resuming from %s\n", path.c_str());
  return *step;
}

std::string bookmark_at(std::int64_t step, std::int64_t example_count, const Metadata& identity) {
  return "position=" + std::to_string(step) + ",examples=" + std::to_string(example_count) +
         ",batch_size=" + identity.at("batch") + ",seed=" + identity.at("seed");
}

}  // namespace tenon::examples
