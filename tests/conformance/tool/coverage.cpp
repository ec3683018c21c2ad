#include "tool/coverage.hpp"

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators.hpp"

namespace tenon::conform {
namespace {

Coverage counted;
static_assert(std::size(hal::standard_operators) <= std::tuple_size_v<Coverage>);

hal::DTypeSet dtypes_of(const Call& call) {
  hal::DTypeSet used = 0;
  for (const Array& operand : call.operands) used |= hal::dtype_set({operand.dtype()});
  if (call.schema == &hal::operators::map::schema) {
    for (const auto& node : hal::operators::map::Program(call.attributes).nodes) {
      used |= hal::dtype_set({node.type});
    }
  }
  return used;
}

const char* verdict_on(const Tally& tally) {
  const auto [native, lowered, declined] = tally;
  if (native + lowered == 0) return "not on the device";
  if (declined > 0) return "in part";
  if (native == 0) return "lowered";
  return lowered == 0 ? "native" : "native or lowered";
}

}  // namespace

void count_call(const hal::Schema& schema, Route route) {
  const auto& all = hal::standard_operators;
  ++counted[std::ranges::find(all, &schema) - std::begin(all)][static_cast<int>(route)];
}

Coverage take_coverage() { return std::exchange(counted, {}); }

void print_coverage(const std::vector<Coverage>& checks) {
  if (std::ranges::count(checks, Coverage{}) == std::ssize(checks)) return;
  std::printf("%-28s %7s %8s %9s\n", "Calls", "native", "lowered", "declined");
  for (std::size_t place = 0; place < std::size(hal::standard_operators); ++place) {
    Tally tally{};
    for (const Coverage& check : checks) {
      for (std::size_t route = 0; route < tally.size(); ++route)
        tally[route] += check[place][route];
    }
    if (tally == Tally{}) continue;
    const hal::Schema& schema = *hal::standard_operators[place];
    std::string name(schema.name);
    if (hal::find_schema(name, 2) != nullptr) name += "@" + std::to_string(schema.version);
    std::printf("%-28s %7u %8u %9u  %s\n", name.c_str(), tally[0], tally[1], tally[2],
                verdict_on(tally));
  }
  std::printf("\n");
}

Expectation::Expectation(const std::string& text) {
  std::istringstream parts(text + "-");
  std::string what;
  std::getline(parts, what, '-');
  const std::string name = what.substr(0, what.find('@'));
  for (const hal::Schema* schema : hal::standard_operators) {
    const bool named = name == schema->name || name == "all" ||
                       (name == "general" && hal::is_general(schema->name));
    if (named && (what == name || what == name + "@" + std::to_string(schema->version))) {
      schemas_.push_back(schema);
    }
  }
  if (schemas_.empty()) throw std::invalid_argument("there is no standard operator '" + what + "'");
  for (std::string dtype; std::getline(parts, dtype, '-');) {
    const auto& all = hal::dtype_facts;
    const auto* facts =
        std::ranges::find(all.begin() + 1, all.end(), dtype, &hal::DTypeFacts::name);
    if (facts == all.end()) throw std::invalid_argument("there is no dtype '" + dtype + "'");
    exempt_ |= hal::DTypeSet{1} << (facts - all.begin());
  }
}

bool Expectation::covers(const Call& call) const {
  return std::ranges::count(schemas_, call.schema) > 0 && (dtypes_of(call) & exempt_) == 0;
}

}  // namespace tenon::conform
