#include "model.hpp"

#include "common/layers.hpp"
#include "hub/model_folder.hpp"
#include "tenon/transfer.hpp"

namespace tenon::speech {

Weights::Weights(const Stream& stream, const std::filesystem::path& folder,
                 examples::Parameters* parameters,
                 const std::function<bool(const std::string&)>& trains,
                 const std::pair<std::string, std::string>& tied)
    : folder_(folder) {
  const NamedTensors stored = load(stream, folder_, LoadOptions().cast(DType::f32));
  auto [kept, twin] = tied;
  if (!stored.contains(kept)) std::swap(kept, twin);
  const auto values = [&](const std::string& name) {
    return to_vector<float>(stream, stored.at(name));
  };
  const bool ties = !kept.empty() && stored.contains(kept) &&
                    (!stored.contains(twin) || values(kept) == values(twin));
  for (const auto& [name, tensor] : stored) {
    if (ties && name == twin) continue;
    const bool trained = parameters != nullptr && trains(name);
    variables_[name] = trained ? parameters->add(name, tensor) : Variable{tensor};
  }
  if (ties) variables_[twin] = at(kept);
  if (ties && !stored.contains(twin)) not_stored_ = twin;
}

const Variable& Weights::at(const std::string& name) const {
  const auto found = variables_.find(name);
  if (found != variables_.end()) return found->second;
  throw Error(ErrorCode::not_found, "the weights in " + folder_ + " have no " + name);
}

Variable Weights::find(const std::string& name) const {
  return variables_.contains(name) ? at(name) : Variable{};
}

NamedTensors Weights::tensors() const {
  NamedTensors all;
  for (const auto& [name, variable] : variables_) {
    if (name != not_stored_) all.emplace(name, variable.value);
  }
  return all;
}

Variable Weights::linear(Tape& tape, const std::string& name, const Variable& x) const {
  return examples::linear(tape, x, at(name + ".weight"), find(name + ".bias"));
}

Variable Weights::layer_norm(Tape& tape, const std::string& name, const Variable& x,
                             double epsilon) const {
  return examples::layer_norm(tape, x, at(name + ".weight"), at(name + ".bias"), epsilon);
}

Variable Weights::attention(Tape& tape, const std::string& name, const Variable& x,
                            const Variable& source, std::int64_t heads, bool causal,
                            const Tensor& key_lengths) const {
  const Variable query = linear(tape, name + ".q_proj", x);
  const Variable key = linear(tape, name + ".k_proj", source);
  const Variable value = linear(tape, name + ".v_proj", source);
  return linear(tape, name + ".out_proj",
                examples::attention(tape, query, key, value, heads, causal, key_lengths));
}

void Model::set_language(const std::string& /*code_or_name*/) {
  throw Error(ErrorCode::invalid_argument, "--language is for Whisper, and this model is not one");
}

std::vector<std::string> Model::detect_languages(const Tensors& /*batch*/, std::size_t count) {
  return std::vector<std::string>(count);
}

std::unique_ptr<Model> load_model(const Stream& stream, const ModelSettings& settings,
                                  examples::Parameters* parameters) {
  const std::filesystem::path folder = hub::find_model(settings.model);
  const hub::Json config = hub::read_config(folder);
  const std::string type = config["model_type"].text();
  if (type != "wav2vec2" && type != "whisper") {
    config["model_type"].refuse("only wav2vec2 and whisper are supported");
  }
  // Newer versions of transformers save it inside the processor's file.
  const hub::Json processor = hub::Json::read_if_there(folder / "processor_config.json");
  hub::Json preprocessor = processor["feature_extractor"];
  if (!preprocessor) preprocessor = processor["audio_processor"];
  if (!preprocessor) preprocessor = hub::Json::read(folder / "preprocessor_config.json");
  for (const hub::Json& kind : {processor["processor_class"], preprocessor["processor_class"]}) {
    if (kind.text_or("").ends_with("WithLM")) kind.refuse("a language model is not supported");
  }
  const ModelSource source{stream, settings, folder, config, preprocessor, parameters};
  std::unique_ptr<Model> model = type == "whisper" ? load_whisper(source) : load_wav2vec2(source);
  if (!settings.language.empty()) model->set_language(settings.language);
  return model;
}

int feature_setting(const ModelSource& source, const char* key, int absent, int least, int most) {
  const hub::Json field = source.preprocessor[key];
  return field ? static_cast<int>(field.integer(least, most)) : absent;
}

GraphCache make_graph_cache(const Stream& stream, const examples::CommonFlags& flags,
                            GraphCache::Function function) {
  GraphCache cache(stream, std::move(function));
  cache.set_graph_limit(flags.no_graphs ? 0 : SIZE_MAX);
  return cache;
}

Tensor channels_last(const Stream& stream, const Tensor& weight) {
  return contiguous(stream, weight.transpose(1, 2));
}

void require_text(const hub::Json& field, const std::string& supported) {
  if (field.text_or(supported) != supported) field.refuse("only " + supported + " is supported");
}

void require_false(const hub::Json& field) {
  if (field.boolean_or(false)) field.refuse("only false is supported");
}

void require_number(const hub::Json& field, std::int64_t supported) {
  if (field && field.number() != static_cast<double>(supported)) {
    field.refuse("only " + std::to_string(supported) + " fits this model");
  }
}

}  // namespace tenon::speech
