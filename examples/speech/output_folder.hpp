// The Hugging Face folder that fine-tuning makes of the original one.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "training_set.hpp"

namespace tenon::speech {

// The folder's configuration and tokenizer, in a fixed order. Whatever else lies there, such as
// notes or an earlier run's results, is not the model's.
std::vector<std::filesystem::path> companion_files(const std::filesystem::path& folder);

class OutputFolder {
 public:
  // Throws if `write` would overwrite a file, but for those of a run that it `resumes`. The clips
  // must have their labels.
  OutputFolder(const Model& model, const std::vector<Clip>& clips,
               const std::filesystem::path& original, std::filesystem::path out, bool resumes);

  // A language and a task, each of which may be "".
  using Prompt = std::pair<std::string, std::string>;
  // What the transcript's own prompt names or, if it has none, what this folder records.
  Prompt prompt_for(Clip clip) const;

  // Returns when the model is on the disk. A companion file that is there already, and is not just
  // a copy of the original's, stays: the user may have edited it.
  void write(const Stream& stream) const;

 private:
  const Model& model_;
  std::filesystem::path out_;
  std::optional<hub::Json> generation_;  // a multilingual model's
  Prompt prompt_;                        // the parts on which the prompts of all the labels agree
  std::vector<std::filesystem::path> companions_;
  std::map<std::string, std::string> rewritten_;  // the text of those that must change, by name
};

}  // namespace tenon::speech
