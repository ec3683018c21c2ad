// Errors and profiles say "add" and "gelu", as the program does, not "binary" and "unary".
#pragma once

#include <array>

#include "tenon/hal/operators/arithmetic.hpp"

namespace tenon::detail {

// The name of a call whose first attribute, if it has any, is at `attributes`.
constexpr std::string_view shown_name(const hal::Schema& schema, const std::int64_t* attributes) {
  namespace op = hal::operators;
  constexpr std::array binary{"add",     "subtract", "multiply", "divide",
                              "minimum", "maximum",  "equal",    "less"};
  constexpr std::array unary{"exp", "log", "sqrt", "gelu", "gelu_tanh", "silu", "affine"};
  constexpr std::array reduce{"sum", "max", "sum_of_squares"};
  static_assert(binary.size() == op::binary::attributes[0].most + 1 &&
                unary.size() == op::unary::attributes[0].most + 1 &&
                reduce.size() == op::reduce::attributes[0].most + 1);
  const auto kind = [&] { return static_cast<std::size_t>(*attributes); };
  if (schema.name == op::binary::schema.name) return binary[kind()];
  if (schema.name == op::unary::schema.name) return unary[kind()];
  return schema.name == op::reduce::schema.name ? reduce[kind()] : schema.name;
}

}  // namespace tenon::detail
