// The one way in which the core runs an operator.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

#include "tenon/hal/schema.hpp"
#include "tenon/tensor.hpp"

namespace tenon::detail {

// Checks the call against the schema, then orders and queues it, or captures it, or falls back to
// the CPU. Everything is in schema order; an absent operand is null or an empty Tensor.
void dispatch(const Stream& stream, const hal::Schema& schema,
              std::span<const Tensor* const> operands, std::span<const std::int64_t> attributes,
              std::span<const tenon_scalar> scalars);

inline void dispatch(const Stream& stream, const hal::Schema& schema,
                     std::initializer_list<const Tensor*> operands,
                     std::initializer_list<std::int64_t> attributes = {},
                     std::initializer_list<tenon_scalar> scalars = {}) {
  dispatch(stream, schema, std::span{operands.begin(), operands.size()},
           std::span{attributes.begin(), attributes.size()},
           std::span{scalars.begin(), scalars.size()});
}

}  // namespace tenon::detail
