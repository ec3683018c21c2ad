// libFuzzer's entry point. TARGET names a function of targets.hpp.
#include <cstddef>
#include <cstdint>

#include "targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tenon::checkpoint::fuzz::TARGET({reinterpret_cast<const char*>(data), size});
  return 0;
}
