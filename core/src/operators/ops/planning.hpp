// The slow half of dispatch: what is done the first time that a device meets a call.
#pragma once

#include <optional>

#include "operators/ops/launch.hpp"

namespace tenon::detail {

// As OperandSchema::dimensions: the plugin checks this operand's shape itself.
inline constexpr std::string_view unchecked_dimensions = "...";

struct Call {
  const hal::Schema& schema;
  Operands operands;
  std::span<const std::int64_t> attributes;
  std::span<const tenon_scalar> scalars;
};

// Throws if the call does not fit its schema.
void validate(const Call& call);

// The dtype in which Route::widened passes an operand.
DType widened(const hal::OperandSchema& operand, DType dtype);

// Prepares what a valid call needs. Call it without the device's mutex.
Plan make_plan(DeviceState& device, const Call& call);

// Why the plugin declines a contiguous call with these dtypes and shapes; empty if it does not.
// Nothing is kept or counted.
std::string probe(DeviceState& device, const Call& call);

// Runs the call on the CPU as a host step.
void fall_back(const Stream& stream, const Call& call, const std::string& reason);

}  // namespace tenon::detail
