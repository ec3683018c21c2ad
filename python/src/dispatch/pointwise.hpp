// Elementwise operators, each defined by a formula and run as one `map`.
#pragma once

#include "dispatch/registry.hpp"

namespace torch_tenon {

// A formula's parameters are the operator's first arguments. Those of these types are its operands,
// which broadcast, and any other is a setting.

// A tensor or a number, promoted to the operands' common dtype.
using X = const Expr&;
// The same, or None.
using MaybeX = const std::optional<Expr>&;
// A tensor of bool, which takes no part in the promotion.
struct Mask {
  Expr is_set;
};

// The dtypes that an operator takes, and the one that it gives.
enum class Rule : std::uint8_t {
  any,        // the common dtype
  row_major,  // the same, and a new result is contiguous whatever the operands are
  numbers,    // the same, but not bool
  floats,     // the same, only for floats
  integers,   // the same, only for bool and integers
  to_float,   // bool and integers become the default float
  to_bool,    // any common dtype gives bool
};

enum class Role : std::uint8_t { setting, operand, mask };

using Operands = std::array<std::optional<Expr>, 6>;
using Formula = std::function<Expr(const Operands&, Arguments)>;

Body formula_body(const std::string& name, Rule rule, const std::vector<Role>& roles,
                  const Formula& formula);

template <typename T>
constexpr Role role_of() {
  if (std::is_same_v<T, Expr> || std::is_same_v<T, std::optional<Expr>>) return Role::operand;
  return std::is_same_v<T, Mask> ? Role::mask : Role::setting;
}

template <typename T>
decltype(auto) parameter(const Operands& operands, Arguments arguments, std::size_t place) {
  if constexpr (std::is_same_v<T, Expr>) {
    return *operands[place];
  } else if constexpr (std::is_same_v<T, std::optional<Expr>>) {
    return operands[place];
  } else if constexpr (std::is_same_v<T, Mask>) {
    return Mask{*operands[place]};
  } else {
    return unpack<T>(arguments[place]);
  }
}

template <typename... Parameters>
Body formula_body(const std::string& name, Rule rule, Expr (*formula)(Parameters...)) {
  static_assert(sizeof...(Parameters) <= std::tuple_size_v<Operands>);
  return formula_body(
      name, rule, {role_of<std::decay_t<Parameters>>()...},
      [formula](const Operands& operands, Arguments arguments) {
        return [&]<std::size_t... place>(std::index_sequence<place...>) {
          return formula(parameter<std::decay_t<Parameters>>(operands, arguments, place)...);
        }(std::index_sequence_for<Parameters...>{});
      });
}

// `formula` is a function, or a lambda that captures nothing.
template <typename Function>
void pointwise(const Names& names, Rule rule, Function formula) {
  define_body(names, formula_body(names[0], rule, +formula));
}

}  // namespace torch_tenon
