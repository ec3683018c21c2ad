// Finding a Hugging Face model on this machine, and opening its folder.
#pragma once

#include <filesystem>
#include <string>

#include "hub/json.hpp"

namespace tenon::hub {

// `model` is a folder with a config.json, or a name such as "openai/whisper-tiny" whose main branch
// is in the Hugging Face cache. Downloads nothing: if it is neither, the error says how to get it.
std::filesystem::path find_model(const std::string& model);

// Beside this file, transformers adds an adapter's weights to the model's.
inline constexpr const char* adapter_file = "adapter_config.json";

// The folder's config.json. Throws if transformers would not run the folder's usual weights as they
// are stored, whatever the architecture.
Json read_config(const std::filesystem::path& folder);

// Whether a file that a model may do without was meant to be read. A link that leads nowhere, as an
// unfinished download leaves, counts: reading it then fails, where skipping it would lose settings.
inline bool is_there(const std::filesystem::path& path) {
  return std::filesystem::exists(std::filesystem::symlink_status(path));
}

}  // namespace tenon::hub
