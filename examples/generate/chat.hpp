// The words that an instruction-tuned model expects around a question.
#pragma once

#include <filesystem>
#include <string>

namespace tenon::generate {

struct ChatFormat {
  std::string before, after;
};

// A folder's chat template is a Jinja program, which is not run here. ChatML templates are
// recognised, with their default system prompt; any other is an error.
ChatFormat read_chat_format(const std::filesystem::path& folder);

}  // namespace tenon::generate
