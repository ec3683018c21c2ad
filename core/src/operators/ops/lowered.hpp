// Running a call as a recipe of other calls.
#pragma once

#include "lowering/recipe.hpp"
#include "operators/ops/planning.hpp"

namespace tenon::detail {

// Operand i as a recipe sees it; absent for null.
lowering::View view_for(std::size_t operand, const TensorState* tensor);

// A recipe for operands of given dtypes, shapes and strides, with a plan for each of its steps.
class Lowered {
 public:
  // `name` is the program's call. With `stop_at_fallback`, planning ends at the first step that
  // would fall back on the CPU. The first `renewals` steps only clear an operand's memory of old
  // bad
  // data, and are left out where they cannot.
  Lowered(const Planner& planner, std::string_view name, const lowering::Recipe& recipe,
          Operands operands, bool stop_at_fallback = false, std::size_t renewals = 0);

  // The plan of that step, or null.
  const Plan* fallback() const;
  // Counts those of its steps' lowerings too.
  std::size_t step_count() const;

  // `check` is what its steps say of bad data; null if the recipe meets none. Any
  // `requirements` say what valid data is, for each of those steps in turn.
  void run(const Stream& stream, std::string_view name, Operands operands,
           std::span<const tenon_scalar> scalars, const CheckSite* check = nullptr,
           std::span<const std::string_view> requirements = {}) const;
  void run(const Stream& stream, const Call& call) const;

 private:
  const char* origin_of(const Call& call) const;

  struct Operand {
    std::size_t place;  // among the step's
    std::size_t base;
    bool whole;  // it is the base itself
    DType dtype;
    Shape shape;
    Shape strides;
    std::uint64_t offset;   // in bytes, from the base's
    bool last_use = false;  // of a temporary
  };
  struct Step {
    const hal::Schema* schema;
    std::vector<Operand> operands;  // those that are present
    std::vector<std::int64_t> attributes;
    std::vector<lowering::ScalarRule> scalars;
    std::int32_t bad_data;
    bool renews;
    Plan plan;
  };

  std::vector<std::pair<DType, Shape>> temporaries_;
  std::vector<Step> steps_;
  mutable std::once_flag described_;
  mutable std::string origin_;
};

// The plan for a call that the plugin has declined with `refusal`: its lowering, if that has no
// step on the CPU, and else the fallback.
Plan plan_lowering(const Planner& planner, const Call& call, const std::string& refusal);

}  // namespace tenon::detail
