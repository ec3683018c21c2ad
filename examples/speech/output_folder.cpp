#include "output_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <set>

#include "common/digest.hpp"
#include "hub/generation_config.hpp"
#include "hub/model_folder.hpp"
#include "whisper_generation.hpp"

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
  // Some network file systems have no such call for folders, and say so with EINVAL.
  if (error != 0 && (error != EINVAL || !is_directory(file))) fail_to_write(file, error);
}

// The name in `table` whose token every clip's prompt has, or "" if there is no such one.
std::string shared_name(const hub::Json& table, const std::vector<Clip>& clips) {
  std::map<std::int64_t, std::string> names;
  for (const auto& [name, id] : table.fields()) names[id.integer()] = name;
  std::set<std::string> used;
  for (const Clip& clip : clips) {
    const auto token =
        std::ranges::find_if(clip.labels, [&](std::int32_t id) { return names.contains(id); });
    used.insert(token == clip.labels.end() ? "" : names.at(*token));
  }
  return used.size() == 1 ? *used.begin() : "";
}

OutputFolder::Prompt shared_prompt(const hub::Json& generation, const std::vector<Clip>& clips) {
  return {language_code(shared_name(generation["lang_to_id"], clips)),
          shared_name(generation["task_to_id"], clips)};
}

// The generation settings that give that prompt. An empty part is left open.
std::string prompt_fields(const hub::Json& generation, const std::string& language,
                          const std::string& task) {
  const auto value = [](const std::string& name) {
    return name.empty() ? "null" : '"' + name + '"';
  };
  // With neither, only the older setting puts a task in the prompt at all.
  const hub::Json usual_task = generation["task_to_id"]["transcribe"];
  const std::string forced = language.empty() && task.empty() && usual_task
                                 ? "[[1, null], [2, " + std::to_string(usual_task.integer()) + "]]"
                                 : "null";
  return R"("language": )" + value(language) + R"(, "task": )" + value(task) +
         R"(, "forced_decoder_ids": )" + forced;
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

OutputFolder::OutputFolder(const Model& model, const std::vector<Clip>& clips,
                           const fs::path& original, fs::path out, bool resumes)
    : model_(model), out_(std::move(out)), companions_(companion_files(original)) {
  // By file, the fields that describe the new weights. A null one is removed. transformers loads
  // the weights as this dtype, which it called torch_dtype before version 5.
  std::map<std::string, std::string> changes{
      {config_name, R"("dtype": "float32", "torch_dtype": "float32")"}};
  if (is_multilingual(model)) {
    generation_ = hub::read_generation_config(original);
    prompt_ = shared_prompt(*generation_, clips);
    const std::string prompt = prompt_fields(*generation_, prompt_.first, prompt_.second);
    const bool apart = hub::is_there(original / generation_name);
    changes[config_name] += ", " + (apart ? R"("forced_decoder_ids": null)" : prompt);
    if (apart) changes[generation_name] = prompt;
  }
  for (const auto& [name, fields] : changes) {
    const hub::Json patch = hub::Json::parse("{" + fields + "}", "the language and task");
    rewritten_[name] = hub::Json::read(original / name).patched(patch);
  }
  if (resumes && !equivalent(out_, original)) return;
  // Another model's file would be read with the new one, even if the original has none like it.
  std::vector<fs::path> files = companion_files(out_);
  files.insert(files.end(), {out_ / weights_name, out_ / (weights_name + ".index.json"),
                             out_ / hub::adapter_file});
  for (const fs::path& file : files) {
    if (!hub::is_there(file)) continue;
    throw Error(ErrorCode::invalid_argument,
                file.string() + " would be overwritten; choose another --out");
  }
}

OutputFolder::Prompt OutputFolder::prompt_for(Clip clip) const {
  if (!generation_ || !clip.row.text.starts_with("<|")) return prompt_;
  clip.labels = model_.spell(clip.row.text);
  return shared_prompt(*generation_, {clip});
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
