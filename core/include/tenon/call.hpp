// Calling an operator by name: a plugin's own, or a standard one exactly as its schema has it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tenon/tensor.hpp"

namespace tenon {

// `operands` holds the written ones too, and an empty Tensor for an absent one. A standard
// operator's attribute that is left out has its least value.
TENON_API void call(const Stream& stream, std::string_view name,
                    const std::vector<Tensor>& operands,
                    const std::vector<std::pair<std::string, std::int64_t>>& attributes = {},
                    const std::vector<std::variant<std::int64_t, double>>& scalars = {});

}  // namespace tenon
