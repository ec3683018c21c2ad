// A call of an operator, and its check against the schema.
#pragma once

#include "operators/commands/launch.hpp"
#include "operators/ops/dispatch.hpp"

namespace tenon::detail {

struct Call {
  const hal::Schema& schema;
  Operands operands;
  std::span<const std::int64_t> attributes;
  std::span<const tenon_scalar> scalars;
  const Wording* wording = nullptr;

  // A product reads its `out` only if it accumulates.
  bool reads(std::size_t operand) const {
    const hal::Access access = schema.operands[operand].access;
    return access == hal::Access::read ||
           (access == hal::Access::update && (schema.name != "matmul" || attributes[2] != 0));
  }
  bool writes(std::size_t operand) const {
    return schema.operands[operand].access != hal::Access::read;
  }
  // The same call of an earlier version, which can express it.
  Call as(const hal::Schema& version) const {
    return {version, operands.first(version.operands.size()),
            attributes.first(version.attributes.size()),
            scalars.first(std::min(scalars.size(), version.scalars.size())), wording};
  }

  // What the program calls it and its operands.
  std::string_view name() const;
  std::string_view name_of(std::size_t operand) const;
  // Throws "NAME: PROBLEM (given x f32[2, 3], ...)", with the program's own tensors.
  [[noreturn]] void refuse(std::string_view problem) const;
};

// For a valid call of an operator that checks its data.
CheckSite check_site(const Call& call);

// Throws if the call does not fit its schema.
void validate(const Call& call);

// An operand that has no memory, for planning a call that is not being made.
class StandIn {
 public:
  StandIn(DType dtype, const Shape& shape, const Shape& strides, std::uint64_t offset = 0);
  const TensorState state;
};

}  // namespace tenon::detail
