#include "output_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "common/digest.hpp"
#include "hub/model_folder.hpp"

namespace tenon::speech {
namespace {

namespace fs = std::filesystem;

const std::string config_name = "config.json";
const std::string generation_name = "generation_config.json";
const std::string weights_name = "model.safetensors";

[[noreturn]] void fail_to_write(const fs::path& file, int error) {
  throw Error(ErrorCode::io, "cannot write " + file.string() + ": " + std::strerror(error));
}

void sync_to_disk(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to_write(file, errno);
  const int error = fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  if (error != 0) fail_to_write(file, error);
}

// By file, the fields that describe the new weights. A null one is removed.
std::map<std::string, std::string> changed_fields(const Model& model, const fs::path& original) {
  // transformers loads the weights as this dtype, which it called torch_dtype before version 5.
  std::map<std::string, std::string> fields{
      {config_name,
       R"("dtype": "float32", "torch_dtype": "float32", "transformers_weights": null)"}};
  const std::map<std::string, std::string> prompt = model.prompt_settings();
  if (!prompt.contains("language")) return fields;
  const std::string unforced = R"("forced_decoder_ids": null)";
  fields[config_name] += ", " + unforced;
  fields[generation_name] = unforced;
  std::string& generation =
      fields[hub::is_there(original / generation_name) ? generation_name : config_name];
  for (const auto& [name, value] : prompt) generation += ", \"" + name + "\": \"" + value + '"';
  return fields;
}

}  // namespace

std::vector<fs::path> companion_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const char* name :
       {"added_tokens.json", "config.json", "generation_config.json", "merges.txt",
        "normalizer.json", "preprocessor_config.json", "processor_config.json",
        "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json", "vocab.json"}) {
    if (hub::is_there(folder / name)) files.push_back(folder / name);
  }
  return files;
}

OutputFolder::OutputFolder(const Model& model, const fs::path& original, fs::path out, bool resumes)
    : model_(model), out_(std::move(out)), companions_(companion_files(original)) {
  for (const auto& [name, fields] : changed_fields(model, original)) {
    if (!hub::is_there(original / name)) continue;
    const hub::Json patch = hub::Json::parse("{" + fields + "}", "the language and task");
    rewritten_[name] = hub::Json::read(original / name).patched(patch);
  }
  if (resumes && !equivalent(out_, original)) return;
  // Another model's file would be read with the new one, even if the original has none like it.
  std::vector<fs::path> files = companion_files(out_);
  files.insert(files.end(), {out_ / weights_name, out_ / (weights_name + ".index.json")});
  for (const fs::path& file : files) {
    if (!hub::is_there(file)) continue;
    throw Error(ErrorCode::invalid_argument,
                file.string() + " would be overwritten; choose another --out");
  }
}

void OutputFolder::write(const Stream& stream) const {
  const fs::path draft = out_ / ".copying";  // so that a file that is there is whole
  for (const fs::path& file : companions_) {
    const fs::path target = out_ / file.filename();
    if (exists(target) && examples::digest_of_file(target) != examples::digest_of_file(file)) {
      continue;
    }
    fs::remove(draft);
    fs::copy_file(file, draft);  // with its permissions
    fs::permissions(draft, fs::perms::owner_write, fs::perm_options::add);
    if (const auto text = rewritten_.find(file.filename()); text != rewritten_.end()) {
      std::ofstream writer(draft, std::ios::binary);
      writer << text->second;
      writer.close();
      if (!writer) fail_to_write(target, errno);
    }
    sync_to_disk(draft);
    fs::rename(draft, target);
  }
  // The weights come last, so a folder that has them is complete.
  sync_to_disk(out_);
  save(stream, out_ / weights_name, model_.weights().tensors(),
       SaveOptions().metadata({{"format", "pt"}}));
}

}  // namespace tenon::speech
