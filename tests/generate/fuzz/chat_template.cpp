// A template gives valid UTF-8, or is refused.
#include <cstdlib>

#include "common/text.hpp"
#include "generate/jinja/syntax.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace tenon;
  try {
    const auto program = generate::jinja::parse(examples::repair_utf8({data, size}));
    const std::string prompt = generate::jinja::render(program, {{"bos_token", "<s>"}}, " é? ");
    if (examples::repair_utf8(prompt) != prompt) std::abort();
  } catch (const std::runtime_error&) {
    return 0;
  }
  return 0;
}
