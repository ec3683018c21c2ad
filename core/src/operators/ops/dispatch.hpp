// The one way in which the core runs an operator.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

#include "tenon/hal/schema.hpp"
#include "tenon/tensor.hpp"

namespace tenon::detail {

struct CheckSite;

struct NamedOperand {
  std::string_view name;
  const Tensor& tensor;
};

// The call as the program made it, for errors. A function that renames its operator, or fits the
// program's tensors to it, gives one.
struct Wording {
  std::string_view call;
  // What the call takes, and the program's tensors in schema order. Without them, the schema's
  // dimensions and the operands themselves serve.
  std::string_view layout{};
  std::initializer_list<NamedOperand> operands{};
  std::int64_t first_row = 0;        // where these operands' rows start among the program's
  const CheckSite* check = nullptr;  // of the call on another device that this one stands in for
};

// Checks the call against the schema, then submits it, or falls back to the CPU. Everything is in
// schema order; an absent operand is null or an empty Tensor. `wording` may be null.
void dispatch(const Stream& stream, const Wording* wording, const hal::Schema& schema,
              std::span<const Tensor* const> operands, std::span<const std::int64_t> attributes,
              std::span<const tenon_scalar> scalars);

inline void dispatch(const Stream& stream, const hal::Schema& schema,
                     std::initializer_list<const Tensor*> operands,
                     std::initializer_list<std::int64_t> attributes = {},
                     std::initializer_list<tenon_scalar> scalars = {}) {
  dispatch(stream, nullptr, schema, operands, attributes, scalars);
}

inline void dispatch(const Stream& stream, const Wording& wording, const hal::Schema& schema,
                     std::initializer_list<const Tensor*> operands,
                     std::initializer_list<std::int64_t> attributes = {},
                     std::initializer_list<tenon_scalar> scalars = {}) {
  dispatch(stream, &wording, schema, operands, attributes, scalars);
}

}  // namespace tenon::detail
