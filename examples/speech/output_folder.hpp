// The Hugging Face folder that fine-tuning makes of the original one.
#pragma once

#include <filesystem>
#include <map>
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

  // The one that the prompts of all the labels name, and that the folder records; or else "".
  const std::string& language() const { return language_; }

  // Returns when the model is on the disk. A companion file that is there already, and is not just
  // a copy of the original's, stays: the user may have edited it.
  void write(const Stream& stream) const;

 private:
  const Model& model_;
  std::filesystem::path out_;
  std::string language_;
  std::vector<std::filesystem::path> companions_;
  std::map<std::string, std::string> rewritten_;  // the text of those that must change, by name
};

}  // namespace tenon::speech
