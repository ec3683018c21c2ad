// Fuzzes the manifest's reader, and the word error rate of the texts that it gives.
#include "speech/manifest.hpp"

#include <cstdint>
#include <cstdlib>
#include <stdexcept>

#include "speech/word_errors.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tenon::speech;
  std::vector<Utterance> rows;
  try {
    rows = parse_manifest({reinterpret_cast<const char*>(data), size}, "absent/manifest");
  } catch (const std::runtime_error&) {
    return 0;
  }
  for (const Utterance& row : rows) {
    if (row.audio.empty() || row.text.empty() || row.text.find("  ") != std::string::npos ||
        word_error_rate({row.text}, {row.text}) != 0) {
      std::abort();
    }
  }
  return 0;
}
