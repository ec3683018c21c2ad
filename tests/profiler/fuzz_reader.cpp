// libFuzzer's entry point for the trace reader and all that consumes what it reads. The default
// tests call it too, with seeded damage.
#include <sstream>

#include "render/render.hpp"
#include "tenon/error.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tenon::profiler;
  std::istringstream input(std::string(reinterpret_cast<const char*>(data), size));
  Trace trace;
  try {
    trace = read_trace(input, "input");
  } catch (const tenon::Error&) {
    return -1;  // a refusal, and not worth keeping in the corpus
  }
  const Report report = analyse(trace);
  to_terminal(report);
  to_html(report);
  to_json(compare(report, report));
  return 0;
}
