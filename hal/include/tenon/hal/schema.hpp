// How an operator is described. The standard operators are in operators.hpp.
// These structs gain fields only at their ends, with defaults.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <span>
#include <string_view>

#include "tenon/hal/dtype.hpp"
#include "tenon/hal/kernels.h"

namespace tenon::hal {

inline constexpr std::size_t max_operands = 16;
inline constexpr std::size_t max_scalars = 8;

// Bit d is set if dtype d is allowed.
using DTypeSet = std::uint64_t;

constexpr DTypeSet dtype_set(std::initializer_list<tenon_dtype> dtypes) {
  DTypeSet set = 0;
  for (const tenon_dtype dtype : dtypes) set |= DTypeSet{1} << dtype;
  return set;
}

constexpr bool contains(DTypeSet set, tenon_dtype dtype) {
  return dtype > 0 && dtype < 64 && ((set >> dtype) & 1U) != 0;
}

// These sets are fixed: a new dtype joins none of them.
namespace dtypes {
inline constexpr DTypeSet boolean = dtype_set({TENON_BOOL});
inline constexpr DTypeSet i32 = dtype_set({TENON_I32});
inline constexpr DTypeSet i64 = dtype_set({TENON_I64});
inline constexpr DTypeSet f32 = dtype_set({TENON_F32});
// Each such operand has its own storage type; arithmetic is in f32.
inline constexpr DTypeSet floats = dtype_set({TENON_F16, TENON_BF16, TENON_F32});
inline constexpr DTypeSet numbers = floats | i32 | i64;
inline constexpr DTypeSet castable = (DTypeSet{1} << TENON_C64) - 2;  // bool to f64
inline constexpr DTypeSet any = (DTypeSet{1} << TENON_F4) - 2;        // all but the packed ones
inline constexpr DTypeSet indices = i32 | i64;
inline constexpr DTypeSet all_floats = floats | dtype_set({TENON_F64});
// Every value of these is exact as an i64 or an f64.
inline constexpr DTypeSet reals = castable & ~dtype_set({TENON_U64});
}  // namespace dtypes

enum class Access : std::uint8_t {
  read,
  write,   // every element is written, and none is read
  update,  // read and written, or only partly written
};

// As OperandSchema::dimensions: the rank too is left to the rule.
inline constexpr std::string_view any_dimensions = "...";

struct OperandSchema {
  std::string_view name;
  Access access;
  DTypeSet dtypes;
  // A character per dimension. A letter has one extent throughout the operator, a digit is that
  // extent, and '?' is left to the rule. "*" is any shape, the same wherever it stands.
  std::string_view dimensions;
  bool optional = false;
};

inline constexpr std::size_t max_rank = 8;

// A static integer, given to `prepare`.
struct AttributeSchema {
  std::string_view name;
  std::int64_t least = 0;
  std::int64_t most = 1;
};

// A value given to each launch.
struct ScalarSchema {
  std::string_view name;
  bool integer = false;
};

// What a rule sees: operands that fit their OperandSchema, and attributes in schema order.
struct RuleInput {
  std::span<const tenon_tensor* const> operands;
  std::span<const std::int64_t> attributes;

  constexpr std::int64_t extent(std::size_t operand, std::size_t axis) const {
    return operands[operand]->shape[axis];
  }
  constexpr tenon_dtype dtype(std::size_t operand) const { return operands[operand]->dtype; }
  constexpr bool has(std::size_t operand) const { return operands[operand] != nullptr; }
  constexpr std::span<const std::int64_t> shape(std::size_t operand) const {
    return {operands[operand]->shape, operands[operand]->rank};
  }
  // These two give 0 for an absent operand. An element that repeats has its bytes only once.
  constexpr double count(std::size_t operand) const {
    if (!has(operand)) return 0;
    double all = 1;
    for (const std::int64_t each : shape(operand)) all *= static_cast<double>(each);
    return all;
  }
  constexpr double bytes(std::size_t operand) const {
    if (count(operand) == 0) return 0;
    double all = element_size(dtype(operand));
    for (std::size_t axis = 0; axis < operands[operand]->rank; ++axis) {
      if (operands[operand]->strides[axis] != 0) all *= static_cast<double>(extent(operand, axis));
    }
    return all;
  }
  constexpr double all_bytes() const {
    double all = 0;
    for (std::size_t i = 0; i < operands.size(); ++i) all += bytes(i);
    return all;
  }
};

// The least that a call must compute and move, for the profiler. A multiplication with its addition
// is two operations, and a function such as exp is one.
struct Cost {
  double operations;
  double bytes;
};

// That many operations for each element of the first operand, and each operand moved once.
template <int Operations>
constexpr Cost per_element(const RuleInput& in) {
  return {Operations * in.count(0), in.all_bytes()};
}

// For a table of which only as much is touched as another operand holds.
template <std::size_t Table, std::size_t Part>
constexpr Cost part_of_table(const RuleInput& in) {
  return {0, in.all_bytes() - in.bytes(Table) + in.bytes(Part)};
}

// What an operator that checks its data accepts, for the error.
struct ValidData {
  std::string_view text;  // each "{}" stands for the next of the limits
  std::array<std::int64_t, 3> limits{};
};

struct Schema {
  std::string_view name;
  std::string_view meaning;
  std::span<const OperandSchema> operands;
  std::span<const AttributeSchema> attributes{};
  std::span<const ScalarSchema> scalars{};
  // Checks what the dimensions cannot say. Returns the requirement that is broken, or nullptr.
  const char* (*rule)(const RuleInput&) = nullptr;
  // A written operand may be exactly one of the read operands.
  bool in_place = false;
  // Launches get a tenon_bad_data.
  bool checks_data = false;
  // With every attribute at its least, a valid call has extent 8 everywhere but for these pairs of
  // a letter and a digit.
  std::string_view example{};
  std::uint32_t version = 1;
  // Set with `checks_data`.
  ValidData (*valid_data)(const RuleInput&, std::span<const tenon_scalar>) = nullptr;
  // The version before this one, whose operands, attributes and scalars are the first of these. It
  // expresses a call that fits it, has no later operand, and has each later attribute at its least.
  const Schema* earlier = nullptr;
  Cost (*cost)(const RuleInput&) = per_element<1>;
};

namespace operators {
inline constexpr std::int64_t largest_attribute = std::numeric_limits<std::int32_t>::max();

// Whether an index of that dtype can name each of `count` places.
constexpr bool can_index(tenon_dtype dtype, std::int64_t count) {
  return dtype == TENON_I64 || count - 1 <= std::numeric_limits<std::int32_t>::max();
}
}  // namespace operators

}  // namespace tenon::hal
