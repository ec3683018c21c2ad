// Text files, JSON and requests: whatever is read is valid UTF-8.
#include "generate/prompts.hpp"

#include <cstdlib>

#include "common/text.hpp"
#include "scratch.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace tenon;
  const auto path = testing::scratch_file(size % 2 == 0 ? "p.json" : "p.txt", {data, size});
  try {
    for (const auto& prompt : generate::read_prompts(path, size % 7 == 0 ? "shift_jis" : "", {})) {
      if (examples::repair_utf8(prompt.text) != prompt.text) std::abort();
      if (examples::printable(prompt.error).find('\x1B') != std::string::npos) std::abort();
    }
  } catch (const std::runtime_error&) {
    return 0;
  }
  return 0;
}
