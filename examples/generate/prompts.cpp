#include "generate/prompts.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <stdexcept>

#include "common/text.hpp"
#include "hub/json.hpp"

namespace tenon::generate {
namespace {

constexpr std::string_view space = " \t\n";

std::string ending_of(const std::filesystem::path& path) {
  std::string ending = path.extension();
  for (char& letter : ending) letter = std::tolower(static_cast<unsigned char>(letter));
  return ending;
}

bool has_json_name(const std::string& path) {
  const std::string ending = ending_of(path);
  return ending == ".json" || ending == ".jsonl" || ending == ".ndjson";
}

// Whether `text` begins with those signs, apart from white space.
bool opens_with(std::string_view text, std::string_view signs) {
  for (const char sign : signs) {
    const std::size_t next = text.find_first_not_of(space);
    if (next == std::string_view::npos || text[next] != sign) return false;
    text.remove_prefix(next + 1);
  }
  return true;
}

// A plain prompt may begin with a brace too, and a line of JSON may be broken.
bool looks_like(std::string_view text, std::string_view signs) {
  return opens_with(text, signs) && text.find("\"prompt\"") != std::string_view::npos;
}

// A request is an object, or only its text.
void read_request(const hub::Json& request, Prompt& prompt) {
  prompt.text = (request.is_text() ? request : request["prompt"]).text();
  if (request.is_text()) return;
  for (const auto& [name, value] : request.fields()) {
    if (!value || name == "prompt") continue;
    if (name == "max_tokens") {
      prompt.max_tokens = value.integer(1);
    } else if (name == "temperature") {
      prompt.temperature = value.number();
      if (value.number() < 0 || value.number() > INT32_MAX) {
        value.refuse("it must be from 0 to " + std::to_string(INT32_MAX));
      }
    } else if (name == "top_k") {
      prompt.top_k = value.integer(0, INT32_MAX);
    } else if (name == "top_p") {
      prompt.top_p = value.number();
      if (value.number() < 0 || value.number() > 1) value.refuse("it must be from 0 to 1");
    } else if (name == "seed") {
      prompt.seed = value.integer();
    } else {
      value.refuse("the only fields are prompt, max_tokens, temperature, top_k, top_p and seed");
    }
  }
}

// `read` gives the request, or throws.
template <typename Read>
Prompt prompt_from(Prompt prompt, const std::string& source, const Read& read) {
  prompt.source = source;
  try {
    read_request(read(source), prompt);
  } catch (const std::runtime_error& error) {
    prompt.error = error.what();
  }
  return prompt;
}

std::vector<Prompt> read_document(const hub::Json& whole, const std::string& path,
                                  const Prompt& defaults) {
  if (whole.size() > most_prompts) {
    whole.refuse("the limit is " + std::to_string(most_prompts) + " requests");
  }
  std::vector<Prompt> prompts;
  for (const hub::Json& request : whole.is_list() ? whole.list() : std::vector{whole}) {
    prompts.push_back(
        prompt_from(defaults, path + ": request " + std::to_string(prompts.size() + 1),
                    [&](const std::string& source) { return request.as_document(source); }));
  }
  return prompts;
}

std::vector<Prompt> read_lines(const std::string& text, const std::string& path,
                               const Prompt& defaults) {
  std::vector<examples::Line> lines = examples::split_lines(text, path, most_prompts);
  const bool json = has_json_name(path) || std::ranges::any_of(lines, [](const auto& line) {
                      return looks_like(line.text, "{");
                    });
  std::vector<Prompt> prompts;
  prompts.reserve(lines.size());
  for (examples::Line& line : lines) {
    const std::string source = path + ":" + std::to_string(line.number);
    if (json) {
      prompts.push_back(prompt_from(defaults, source, [&](const std::string& name) {
        return hub::Json::parse(line.text, name);
      }));
    } else {
      prompts.emplace_back(defaults).source = source;
      prompts.back().text = std::move(line.text);
    }
  }
  return prompts;
}

bool is_json(std::string_view text) try {
  hub::Json::parse(text, "");
  return true;
} catch (const std::runtime_error&) {
  return false;
}

// A list, or one request that is spread over lines.
bool is_one_document(std::string_view text, const std::string& path) {
  const std::size_t begin = text.find_first_not_of(space);
  if (begin == std::string_view::npos) return false;
  const std::string_view first = text.substr(begin, text.find('\n', begin) - begin);
  if (opens_with(first, "{\"")) return false;
  if (ending_of(path) == ".json") return true;
  const bool lone_brace = first[0] == '{' && first.find_first_not_of(space, 1) == std::string::npos;
  if (has_json_name(path)) return first[0] == '[' || lone_brace;
  if (opens_with(text, "[\"") && is_json(text)) return true;
  return looks_like(text, "[{") || (lone_brace && looks_like(text, "{\""));
}

}  // namespace

std::vector<Prompt> read_prompts(const std::string& path, const std::string& encoding,
                                 const Prompt& defaults) {
  const std::string text = examples::read_text_file(path, encoding);
  std::vector<Prompt> prompts = is_one_document(text, path)
                                    ? read_document(hub::Json::parse(text, path), path, defaults)
                                    : read_lines(text, path, defaults);
  if (prompts.empty()) throw std::runtime_error(path + " has no prompts");
  return prompts;
}

}  // namespace tenon::generate
