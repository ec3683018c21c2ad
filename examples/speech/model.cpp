#include "model.hpp"

#include "common/layers.hpp"
#include "hub/model_folder.hpp"
#include "tenon/transfer.hpp"

namespace tenon::speech {

Weights::Weights(const Stream& stream, const std::filesystem::path& folder,
                 examples::Parameters* parameters,
                 const std::function<bool(const std::string&)>& trains)
    : folder_(folder) {
  for (const auto& [name, tensor] : load(stream, folder_, LoadOptions().cast(DType::f32))) {
    const bool trained = parameters != nullptr && trains(name);
    variables_[name] = trained ? parameters->add(name, tensor) : Variable{tensor};
  }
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
  for (const auto& [name, variable] : variables_) all[name] = variable.value;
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

std::unique_ptr<Model> load_model(const Stream& stream, const ModelSettings& settings,
                                  examples::Parameters* parameters) {
  const std::filesystem::path folder = hub::find_model(settings.model);
  const hub::Json config = hub::Json::read(folder / "config.json");
  const std::string type = config["model_type"].text();
  if (type != "wav2vec2" && type != "whisper") {
    config["model_type"].refuse("only wav2vec2 and whisper are supported");
  }
  // Newer versions of transformers save it inside the processor's file.
  const bool nested =
      !exists(folder / "preprocessor_config.json") && exists(folder / "processor_config.json");
  const hub::Json preprocessor =
      nested ? hub::Json::read(folder / "processor_config.json")["feature_extractor"]
             : hub::Json::read(folder / "preprocessor_config.json");
  const ModelSource source{stream, settings, folder, config, preprocessor, parameters};
  return type == "whisper" ? load_whisper(source) : load_wav2vec2(source);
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

}  // namespace tenon::speech
