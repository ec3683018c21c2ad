// `gather` and `scatter`.
#include "lowerings.hpp"

namespace tenon::lowering {

void lower_gather(Recipe& recipe) {
  const auto [table, ids, out] = operands_of<3>(recipe);
  const View rows = table.dtype == out.dtype ? out : recipe.temporary(table.dtype, out.shape);
  take(recipe, table, 0, ids.unsqueeze(1), rows, TENON_BAD_INDEX);
  if (rows != out) copy(recipe, rows, out);
}

void lower_scatter(Recipe& recipe) {
  const auto [rows, ids, table] = operands_of<3>(recipe);
  const bool adds = recipe.attributes[0] != 0;
  // A row must not be rounded before it is added.
  const tenon_dtype dtype = adds && rows.dtype != table.dtype ? TENON_F32 : table.dtype;
  const View target = converted(recipe, table, dtype);
  put(recipe, adds ? schemas::put::add : schemas::put::set, converted(recipe, rows, dtype), 0,
      ids.unsqueeze(1), target, passed(0), TENON_BAD_INDEX);
  if (target != table) copy(recipe, target, table);
}

}  // namespace tenon::lowering
