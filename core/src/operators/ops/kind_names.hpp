// Errors and profiles say "add" and "gelu", as the program does, not "binary" and "unary".
#pragma once

#include <array>

#include "tenon/hal/operators/arithmetic.hpp"

namespace tenon::detail {

constexpr std::string_view shown_name(const hal::Schema& schema,
                                      std::span<const std::int64_t> attributes) {
  namespace op = hal::operators;
  constexpr std::array binary{"add",     "subtract", "multiply", "divide",
                              "minimum", "maximum",  "equal",    "less"};
  constexpr std::array unary{"exp", "log", "sqrt", "gelu", "gelu_tanh", "silu", "affine"};
  constexpr std::array reduce{"sum", "max", "sum_of_squares"};
  static_assert(binary.size() == op::binary::attributes[0].most + 1 &&
                unary.size() == op::unary::attributes[0].most + 1 &&
                reduce.size() == op::reduce::attributes[0].most + 1);
  const auto pick = [&](const auto& names) -> std::string_view {
    const auto kind = static_cast<std::size_t>(attributes[0]);
    return kind < names.size() ? names[kind] : schema.name;
  };
  if (&schema == &op::binary::schema) return pick(binary);
  if (&schema == &op::unary::schema) return pick(unary);
  return &schema == &op::reduce::schema ? pick(reduce) : schema.name;
}

}  // namespace tenon::detail
