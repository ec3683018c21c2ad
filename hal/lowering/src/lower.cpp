// The list of lowerings.
#include "lowerings.hpp"
#include "tenon/hal/operators/matmul.hpp"

namespace tenon::lowering {
namespace {

constexpr std::pair<std::string_view, void (*)(Recipe&)> lowerings[]{
    {"fill", lower_fill},
    {"gather", lower_gather},
    {"scatter", lower_scatter},
    {"random", lower_random},
    {"sample", lower_sample},
    {"binary", lower_binary},
    {"select", lower_select},
    {"unary", lower_unary},
    {"reduce", lower_reduce},
    {"argmax", lower_argmax},
    {"conv1d", lower_conv1d},
    {"convolution", lower_convolution},
    {"convolution_backward_input", lower_convolution_backward_input},
    {"convolution_backward_weight", lower_convolution_backward_weight},
    {"layer_norm", lower_layer_norm},
    {"rms_norm", lower_rms_norm},
    {"group_norm", lower_group_norm},
    {"softmax", lower_softmax},
    {"attention", lower_attention},
    {"rope", lower_rope},
    {"gelu_backward", lower_gelu_backward},
    {"layer_norm_backward", lower_layer_norm_backward},
    {"attention_backward", lower_attention_backward},
    {"cross_entropy_rows", lower_cross_entropy_rows},
    {"cross_entropy_backward", lower_cross_entropy_backward},
    {"ctc_loss", lower_ctc_loss},
    {"adamw", lower_adamw},
    {"unscale", lower_unscale},
    {"update_loss_scale", lower_update_loss_scale},
};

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

// Rounding is allowed and never demanded, so version 1 will do for its dtypes.
bool drop_rounding(Recipe& recipe) {
  if (!hal::contains(hal::dtypes::floats, recipe.operands[0].dtype)) return false;
  const auto kept = std::span(recipe.attributes).first(schemas::matmul::schema.attributes.size());
  recipe.call(schemas::matmul::schema, recipe.operands, {kept.begin(), kept.end()});
  return true;
}

bool add_steps(const hal::Schema& schema, Recipe& recipe) {
  if (schema.name == "map") return split_map(recipe);
  if (schema.name == "matmul") return schema.version == 2 && drop_rounding(recipe);
  for (const auto& [name, lowering] : lowerings) {
    if (name != schema.name) continue;
    lowering(recipe);
    return true;
  }
  return false;
}

}  // namespace

std::optional<Recipe> lower(const hal::Schema& schema, std::vector<View> operands,
                            std::vector<std::int64_t> attributes) {
  Recipe recipe(std::move(operands), std::move(attributes));
  if (!add_steps(schema, recipe)) return std::nullopt;
  return recipe;
}

}  // namespace tenon::lowering
