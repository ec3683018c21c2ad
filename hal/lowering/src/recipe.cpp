#include "lowering/recipe.hpp"

#include "tenon/hal/operators/data.hpp"

namespace tenon::lowering {

Recipe::Recipe(std::vector<View> call_operands, std::vector<std::int64_t> call_attributes)
    : operands(std::move(call_operands)), attributes(std::move(call_attributes)) {}

View Recipe::temporary(tenon_dtype dtype, const Extents& shape) {
  const auto base = static_cast<int>(operands.size() + temporaries.size());
  return temporaries.emplace_back(View::contiguous(base, dtype, shape));
}

void Recipe::call(const hal::Schema& schema, std::vector<View> step_operands,
                  std::vector<std::int64_t> step_attributes, std::vector<ScalarRule> scalars,
                  std::int32_t bad_data) {
  step_operands.resize(schema.operands.size());
  for (const hal::AttributeSchema& attribute : schema.attributes.subspan(step_attributes.size())) {
    step_attributes.push_back(attribute.least);
  }
  scalars.resize(schema.scalars.size(), fixed({}));
  steps.push_back({&schema, std::move(step_operands), std::move(step_attributes),
                   std::move(scalars), bad_data});
}

View Recipe::evaluate(const Extents& shape, const Expr& value, tenon_dtype dtype) {
  View result = temporary(dtype != 0 ? dtype : value.dtype(), shape);
  assign(result, value);
  return result;
}

View Recipe::reshaped(const View& x, const Extents& shape) {
  if (View same = x.view(shape)) return same;
  const View packed = temporary(x.dtype, x.shape);
  call(hal::operators::copy::schema, {x, packed});
  return packed.view(shape);
}

}  // namespace tenon::lowering
