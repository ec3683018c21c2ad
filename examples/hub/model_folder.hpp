// Finding a Hugging Face model on this machine.
#pragma once

#include <filesystem>
#include <string>

namespace tenon::hub {

// `model` is a folder with a config.json, or a name such as "openai/whisper-tiny" whose main branch
// is in the Hugging Face cache. Downloads nothing: if it is neither, the error says how to get it.
std::filesystem::path find_model(const std::string& model);

}  // namespace tenon::hub
