// Finding a Hugging Face model on this machine.
#pragma once

#include <filesystem>
#include <string>

namespace tenon::hub {

// `model` is a folder with a config.json, or a name such as "openai/whisper-tiny" whose main branch
// is in the Hugging Face cache. Downloads nothing: if it is neither, the error says how to get it.
std::filesystem::path find_model(const std::string& model);

// Whether a file that a model may do without was meant to be read. A link that leads nowhere, as an
// unfinished download leaves, counts: reading it then fails, where skipping it would lose settings.
inline bool is_there(const std::filesystem::path& path) {
  return std::filesystem::exists(std::filesystem::symlink_status(path));
}

}  // namespace tenon::hub
