#include "generate/chat.hpp"

#include <stdexcept>

#include "common/text.hpp"
#include "hub/json.hpp"

namespace tenon::generate {
namespace {

hub::Json read_settings(const std::filesystem::path& folder) {
  const auto path = folder / "tokenizer_config.json";
  return std::filesystem::exists(path) ? hub::Json::read(path) : hub::Json::parse("{}", path);
}

std::string read_template(const std::filesystem::path& folder, const hub::Json& settings) {
  if (const auto path = folder / "chat_template.jinja"; std::filesystem::exists(path)) {
    return examples::read_text_file(path, "UTF-8");
  }
  return settings["chat_template"].text_or("");
}

// The beginning-of-sequence token, if the template names it or spells it before the first turn.
std::string opening_token(const std::string& source, const hub::Json& settings) {
  const hub::Json field = settings["bos_token"];
  const std::string token = field.is_text() ? field.text() : field["content"].text_or("");
  const bool used = source.find("bos_token") != std::string::npos ||
                    source.find(token) < source.find("<|im_start|>");
  return used ? token : "";
}

// The first system turn that the template spells out whole, rather than builds from a message.
std::string default_system_turn(const std::string& source) {
  const std::string opening = "<|im_start|>system\n";
  for (auto begin = source.find(opening); begin != std::string::npos;
       begin = source.find(opening, begin + 1)) {
    const auto end = source.find("<|im_end|>", begin);
    const std::string turn = source.substr(begin, end - begin);
    if (end != std::string::npos && turn.find_first_of("{}+~[") == std::string::npos) {
      return turn + "<|im_end|>\n";
    }
  }
  return {};
}

}  // namespace

ChatFormat read_chat_format(const std::filesystem::path& folder) {
  const hub::Json settings = read_settings(folder);
  std::string source = read_template(folder, settings);
  if (source.empty()) {
    throw std::runtime_error(folder.string() + " has no chat template; leave out --chat");
  }
  for (auto escape = source.find("\\n"); escape != std::string::npos; escape = source.find("\\n")) {
    source.replace(escape, 2, "\n");
  }
  if (source.find("<|im_start|>assistant\n") == std::string::npos) {
    throw std::runtime_error("the chat template in " + folder.string() +
                             " is not ChatML, the only format that --chat knows; write the format "
                             "out in the prompt");
  }
  return {opening_token(source, settings) + default_system_turn(source) + "<|im_start|>user\n",
          "<|im_end|>\n<|im_start|>assistant\n"};
}

}  // namespace tenon::generate
