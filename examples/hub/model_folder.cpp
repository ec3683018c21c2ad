#include "hub/model_folder.hpp"

#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <stdexcept>
#include <utility>

namespace tenon::hub {
namespace {

namespace fs = std::filesystem;

// Where the Hugging Face client keeps models: under the first of these variables that is set.
fs::path cache_folder() {
  constexpr std::pair<const char*, const char*> places[]{{"HF_HUB_CACHE", ""},
                                                         {"HUGGINGFACE_HUB_CACHE", ""},
                                                         {"HF_HOME", "/hub"},
                                                         {"XDG_CACHE_HOME", "/huggingface/hub"},
                                                         {"HOME", "/.cache/huggingface/hub"}};
  for (const auto& [variable, below] : places) {
    const char* value = std::getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    std::string folder = std::string(value) + below;
    const char* home = std::getenv("HOME");
    if (folder.starts_with("~/") && home != nullptr) folder.replace(0, 1, home);
    return folder;
  }
  return ".cache/huggingface/hub";
}

}  // namespace

fs::path find_model(const std::string& model) {
  std::error_code ignored;
  if (fs::exists(fs::path(model) / "config.json", ignored)) return model;
  if (fs::is_regular_file(model, ignored)) {
    throw std::runtime_error(model + " is a file; give the model's folder, which has config.json");
  }

  std::string entry = "models--";
  for (const char c : model) entry += c == '/' ? std::string("--") : std::string(1, c);
  const fs::path cache = cache_folder();
  std::string revision;
  std::ifstream(cache / entry / "refs/main") >> std::setw(256) >> revision;
  fs::path snapshot = cache / entry / "snapshots" / revision;
  if (fs::exists(snapshot / "config.json", ignored)) return snapshot;

  if (fs::is_directory(model, ignored)) {
    throw std::runtime_error("the folder " + model + " has no config.json, so it is not a model");
  }
  throw std::runtime_error("the model '" + model + "' is neither a folder nor in the cache at " +
                           cache.string() + "; `hf download NAME` puts a model there");
}

Json read_config(const fs::path& folder) {
  Json config = Json::read(folder / "config.json");
  for (const char* key : {"quantization_config", "per_layer_config", "transformers_weights"}) {
    if (config[key]) config[key].refuse("that is not supported");
  }
  if (is_there(folder / adapter_file)) {
    throw std::runtime_error((folder / adapter_file).string() +
                             ": an adapter is not supported; merge it into the model's weights, or "
                             "remove this file to run the model without it");
  }
  return config;
}

}  // namespace tenon::hub
