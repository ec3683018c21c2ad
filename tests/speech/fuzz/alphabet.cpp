// Fuzzes wav2vec2's alphabet. The input's first lines are the tokenizer's files, and the rest is a
// transcript to spell and a path of tokens to read.
#include "speech/alphabet.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::istringstream input(std::string(data, data + size));
  std::string text;
  const std::filesystem::path folder = "tokenizer";
  create_directories(folder);
  for (const std::string name :
       {"vocab", "tokenizer_config", "added_tokens", "special_tokens_map"}) {
    std::getline(input, text);
    remove(folder / (name + ".json"));
    if (!text.empty()) std::ofstream(folder / (name + ".json")) << text;
  }
  std::getline(input, text, '\0');
  try {
    const tenon::speech::Alphabet alphabet(folder, tenon::hub::Json::parse("0", "the config"));
    alphabet.read(
        std::vector<std::int32_t>(data + size - std::min(size, text.size()), data + size));
    const std::vector<std::int32_t> labels = alphabet.spell(text);
    const auto is_wrong = [&](std::int32_t label) {
      return label < 0 || label == alphabet.blank();
    };
    if (std::ranges::any_of(labels, is_wrong)) std::abort();
    alphabet.read(labels);
  } catch (const std::runtime_error&) {
    return 0;
  }
  return 0;
}
