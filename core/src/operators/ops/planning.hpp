// The slow half of dispatch: what is done the first time that a device meets a call.
#pragma once

#include "operators/ops/dispatch.hpp"
#include "operators/ops/kernel_cache.hpp"

namespace tenon::detail {

struct Call {
  const hal::Schema& schema;
  Operands operands;
  std::span<const std::int64_t> attributes;
  std::span<const tenon_scalar> scalars;
  const Wording* wording = nullptr;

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

// The dtype in which Route::widened passes an operand.
DType widened(const hal::OperandSchema& operand, DType dtype);

// Prepares what a valid call needs.
Plan make_plan(DeviceState& device, const Call& call);

// Why the plugin declines a contiguous call with these dtypes and shapes; empty if it does not.
// Nothing is kept or counted.
std::string probe(DeviceState& device, const Call& call);

// Runs the call on the CPU as a host step.
void fall_back(const Stream& stream, const Call& call, const std::string& reason);

}  // namespace tenon::detail
