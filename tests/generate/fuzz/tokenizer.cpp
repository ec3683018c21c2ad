// The input is tokenizer.json and, after the first newline, tokenizer_config.json.
#include "hub/tokenizer.hpp"

#include <algorithm>

#include "scratch.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace tenon;
  const std::string_view input(data, size);
  const std::size_t cut = std::min(input.find('\n'), size);
  testing::scratch_file("tokenizer_config.json", cut == size ? "{}" : input.substr(cut));
  try {
    const hub::Tokenizer tokenizer(testing::scratch_file("tokenizer.json", input.substr(0, cut)));
    tokenizer.decode(tokenizer.encode("ab  ba<s>12 é日😀\n"));
    tokenizer.decode(tokenizer.encode_between("<s>", input.substr(cut), "b"));
  } catch (const std::runtime_error&) {
    return 0;
  }
  return 0;
}
