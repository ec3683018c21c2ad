// The part of Jinja that chat templates use, with the options that transformers sets. What lies
// outside it is an error, never a guess.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::generate::jinja {

[[noreturn]] inline void fail(int line, const std::string& problem) {
  throw std::runtime_error("line " + std::to_string(line) + " of the chat template " + problem);
}

struct Word {
  enum Kind : std::uint8_t { text, name, string, number, sign, end };
  Kind kind;
  std::string spelling;  // the signs include {{, }}, {% and %}
  int line;
};

// A statement or an expression.
struct Node {
  std::string kind;  // a keyword, an operator, or a name such as "filter"
  std::string text;
  std::vector<Node> parts;
  int line = 0, height = 0;
};

// Without white space, as Python sees it, at the chosen ends.
std::string_view strip(std::string_view text, bool left, bool right);

// `source` is valid UTF-8.
std::vector<Word> read_words(std::string_view source);
Node parse(std::string_view source);

// The prompt for a conversation of one question, to which the model is to answer.
std::string render(const Node& program, const std::map<std::string, std::string>& variables,
                   const std::string& question);

}  // namespace tenon::generate::jinja
