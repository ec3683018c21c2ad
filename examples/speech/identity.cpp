#include "identity.hpp"

#include <cmath>

#include "common/digest.hpp"
#include "output_folder.hpp"
#include "tenon/transfer.hpp"

namespace tenon::speech {
namespace {

using examples::digest;

std::string bytes_of(const Stream& stream, const Tensor& tensor) {
  std::string bytes(tensor.element_count() * sizeof(float), '\0');
  download_bytes(stream, tensor, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string labels_of(const Clip& clip) {
  std::string text;
  for (const std::int32_t label : clip.labels) text += " " + std::to_string(label);
  return text;
}

// By the weights' values, so that it is the same however they are divided into files.
std::string model_digest(const std::filesystem::path& folder, const Stream& stream,
                         const Model& model, int version) {
  std::string parts;
  for (const auto& [name, tensor] : model.weights().tensors()) {
    std::string bytes = bytes_of(stream, tensor);
    if (version == 1) bytes.resize(64);
    parts += version == 1 ? bytes : name + digest(bytes);
  }
  if (version == 1) return examples::digest_of_state_1(parts);
  for (const std::filesystem::path& file : companion_files(folder)) {
    parts += file.filename().string() + examples::digest_of_file(file);
  }
  return digest(parts);
}

std::string data_digest(const std::vector<Clip>& clips, int sample_rate, int version) {
  std::string parts;
  for (const Clip& clip : clips) {
    // Version 1 has the length to the nearest sample, with a half rounded up.
    const std::int64_t length = std::llround(clip.seconds * sample_rate + 1e-4);
    parts += version == 1 ? std::to_string(length) + labels_of(clip)
                          : clip.digest + digest(labels_of(clip));
  }
  return version == 1 ? examples::digest_of_state_1(parts) : digest(parts);
}

}  // namespace

Metadata identity_of(const FinetuneSettings& settings, const std::filesystem::path& original,
                     const Stream& stream, const Model& model, const std::vector<Clip>& clips,
                     int version) {
  std::map<std::string, std::string> prompt = model.prompt_settings();
  prompt.emplace("language", version == 1 ? "en" : no_language);
  return {{"model", "with hash " + model_digest(original, stream, model, version)},
          {"data", "of " + std::to_string(clips.size()) + " clips with hash " +
                       data_digest(clips, model.sample_rate(), version)},
          {"language", prompt.at("language")},
          {"seed", std::to_string(settings.seed)},
          {"batch", std::to_string(settings.batch)},
          {"freeze-encoder", settings.freeze_encoder ? "on" : "off"}};
}

}  // namespace tenon::speech
