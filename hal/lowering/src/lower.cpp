// The list of lowerings.
#include "lowering/recipe.hpp"
#include "tenon/hal/operators.hpp"

namespace tenon::lowering {
namespace {

namespace schemas = hal::operators;

// Node by node, for a chip with a library of fixed kernels.
bool split_map(Recipe& recipe) {
  std::vector<Expr> inputs(recipe.operands.begin(),
                           recipe.operands.begin() + schemas::map::max_inputs);
  const auto results = results_of(schemas::map::Program(recipe.attributes), inputs);
  std::vector<Assignment> assignments;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i]) assignments.push_back({recipe.operands[inputs.size() + i], results[i]});
  }
  recipe.assign(assignments, 1);
  return recipe.steps.size() > 1 || recipe.steps[0].attributes != recipe.attributes;
}

}  // namespace

std::optional<Recipe> lower(const hal::Schema& schema, std::vector<View> operands,
                            std::vector<std::int64_t> attributes) {
  Recipe recipe(std::move(operands), std::move(attributes));
  if (schema.name == "map" && split_map(recipe)) return recipe;
  return std::nullopt;
}

}  // namespace tenon::lowering
