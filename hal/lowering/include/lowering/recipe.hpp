// A call, made of calls of more general operators.
#pragma once

#include <optional>

#include "lowering/expression.hpp"
#include "tenon/hal/schema.hpp"

namespace tenon::lowering {

// A valid call. It may itself be lowered.
struct Step {
  const hal::Schema* schema;
  std::vector<View> operands;
  std::vector<std::int64_t> attributes;
  std::vector<ScalarRule> scalars;
  // For a step that checks its data: what its bad data is to the whole call, a TENON_BAD_* code.
  // Its row must then be the whole call's. 0 if the recipe sees to it that the step meets none.
  std::int32_t bad_data = 0;
};

struct Assignment {
  View out;
  Expr value;
};

// It depends on the call's attributes, dtypes, shapes and strides, and not on its scalars or
// values. No written operand overlaps another, but one may be exactly a read one if the schema
// allows it.
class Recipe {
 public:
  // Operand i has base i and offset 0, or is absent.
  Recipe(std::vector<View> call_operands, std::vector<std::int64_t> call_attributes);

  std::vector<View> operands;
  std::vector<std::int64_t> attributes;
  std::vector<View> temporaries;  // contiguous, with the bases after the operands'
  std::vector<Step> steps;

  // Its contents are undefined.
  View temporary(tenon_dtype dtype, const Extents& shape);

  // Missing operands at the end are absent, attributes are at their least, and scalars are 0.
  void call(const hal::Schema& schema, std::vector<View> step_operands,
            std::vector<std::int64_t> step_attributes = {}, std::vector<ScalarRule> scalars = {},
            std::int32_t bad_data = 0);

  // Calls `map`, several times if one program cannot hold it all, or would have more than
  // `most_nodes` that are not uniform. The outputs have one shape, to which the views that are read
  // broadcast. Those are all read before an output is written.
  void assign(const std::vector<Assignment>& assignments,
              std::size_t most_nodes = hal::operators::map::max_nodes);
  void assign(const View& out, const Expr& value) { assign({{out, value}}); }

  // A temporary with that value, in its dtype unless one is given.
  View evaluate(const Extents& shape, const Expr& value, tenon_dtype dtype = 0);
  // `x` in another shape: a view if its strides allow it, and else a copy.
  View reshaped(const View& x, const Extents& shape);
};

// The lowering of a valid call of a standard operator, which writes at least one element. Nothing
// if it has none, as with most general operators.
std::optional<Recipe> lower(const hal::Schema& schema, std::vector<View> operands,
                            std::vector<std::int64_t> attributes);

}  // namespace tenon::lowering
