// What the user asks for: prompts with their settings, from a file or the command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tenon::generate {

// A setting that is not given is the model's own.
struct Prompt {
  std::string source;  // names it in errors, as in "prompts.txt:3"
  std::string text;
  std::optional<std::int64_t> max_tokens;
  std::optional<double> temperature;
  std::optional<std::int32_t> top_k;
  std::optional<double> top_p;
  std::optional<std::int64_t> seed;  // without one, each run draws differently
  std::string error;                 // why it cannot be served, if so
};

inline constexpr std::size_t most_prompts = 1 << 20;

// Reads a prompt per line, or requests whose fields override `defaults`, as JSON Lines or a JSON
// list. A malformed request gives a prompt with an error.
std::vector<Prompt> read_prompts(const std::string& path, const std::string& encoding,
                                 const Prompt& defaults);

}  // namespace tenon::generate
