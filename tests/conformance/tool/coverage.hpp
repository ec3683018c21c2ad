// How each operator's calls were run, and which must not be declined.
#pragma once

#include <array>

#include "tool/array.hpp"

namespace tenon::conform {

enum class Route : std::uint8_t {
  native,   // by a kernel of its own
  lowered,  // as steps, all of which the plugin took
  declined,
};

// Calls by route, for each operator by its place in `hal::standard_operators`.
using Tally = std::array<std::uint32_t, 3>;
using Coverage = std::array<Tally, 128>;

void count_call(const hal::Schema& schema, Route route);
// What was counted since the last call to this function.
Coverage take_coverage();
// Prints a line for each operator that was called in any of the checks.
void print_coverage(const std::vector<Coverage>& checks);

// An entry of `--expect`: an operator's name, "general" or "all"; then perhaps "@VERSION"; then
// "-DTYPE" for each dtype whose calls may be declined.
class Expectation {
 public:
  // Throws std::invalid_argument, with the reason.
  explicit Expectation(const std::string& text);

  bool covers(const Call& call) const;

 private:
  std::vector<const hal::Schema*> schemas_;
  hal::DTypeSet exempt_ = 0;
};

}  // namespace tenon::conform
