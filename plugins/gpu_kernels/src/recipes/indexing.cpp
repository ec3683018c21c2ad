// `take` and `put`.
#include "tenon/hal/operators/indexing.hpp"
#include "recipes.hpp"

namespace tenon::gpu {
namespace {

// On an axis up to this long, a thread looks through all ids for those that equal its own.
constexpr i64 most_unsorted = 32;

// The ids in order along the axis, and where each stood. Ids that repeat are sorted only once.
std::array<Tensor, 2> sorted(Plan& plan, const Sort& sort, const Tensor& ids, std::size_t axis,
                             tenon_dtype origin_dtype) {
  Tensor distinct = ids;
  for (std::size_t a = 0; a < ids.rank; ++a) {
    if (a != axis && ids.strides[a] == 0) distinct.shape[a] = 1;
  }
  const auto room = [&](tenon_dtype dtype) {
    const Tensor axis_last = distinct.transposed(axis, ids.rank - 1);
    return plan.scratch(axis_last.extents(), dtype).transposed(axis, ids.rank - 1);
  };
  std::array results{room(ids.dtype), room(origin_dtype)};
  sort.plan(plan, {distinct, results[0], results[1]}, axis, false);
  return results;
}

}  // namespace

Recipe prepare_take(const Preparation& call) {
  const tenon_dtype bits = bits_of(call.dtype(0));
  const Prepared kernel =
      call.compile({.file = "take",
                    .tensors = {{"table", bits}, {"index", call.dtype(1)}, {"out", bits}},
                    .axes = call.axes()});
  return {[kernel, axis = static_cast<std::size_t>(call.attribute(0))](Plan& plan) {
    const auto [table, index, out] = plan.tensors<3>();
    std::array all{out, table.repeated(axis, out.shape[axis]), index, out.places(0)};
    simplify(all);
    const Spots spots(all[0], all[2].strides[0] == 0 ? kernel.width : 1);
    plan.run(kernel, spots.count, all[0], all[1], all[2], plan.status(), all[3].strides,
             all[0].shape, spots.band, spots.lanes, table.shape[axis], table.strides[axis]);
  }};
}

Recipe prepare_put(const Preparation& call) {
  const bool sets = call.attribute(1) == hal::operators::put::set;
  const tenon_dtype dtype = sets ? bits_of(call.dtype(2)) : call.dtype(2);
  const tenon_dtype origin = call.index_dtype();
  const Prepared kernel =
      call.compile({.file = "put",
                    .tensors = {{"values", dtype},
                                {"table", dtype},
                                {"ids", call.dtype(1)},
                                {"origins", origin}},
                    .constants = {{"KIND", call.attribute(1)}},
                    .value = sets ? TENON_F32 : hal::operators::accumulator(dtype, dtype),
                    .axes = call.axes()});
  const Sort sort(call, call.dtype(1), origin);
  // One thread may get all the ids of a launch, so a limit on its loops is one on those.
  const i64 limit = call.compiler().abilities().most_loop_steps;
  return {[=, axis = static_cast<std::size_t>(call.attribute(0))](Plan& plan) {
            const auto [values, index, table] = plan.tensors<3>();
            if (values.count() == 0) return;
            const i64 total = values.shape[axis], piece = limit == 0 ? total : limit / 2;
            const bool sorts = total > most_unsorted;
            const auto [ids, origins] =
                sorts ? sorted(plan, sort, index, axis, origin) : std::array{index, Tensor{}};
            for (i64 begin = 0; begin < total; begin += piece) {
              const i64 count = std::min(piece, total - begin);
              const auto still = [&](const Tensor& tensor, i64 from = 0) {
                return tensor.range(axis, from, count).repeated(axis, count);
              };
              // The first only puts the axes in order.
              const Tensor lead = values.range(axis, 0, count);
              std::array all{lead,
                             still(values),
                             still(table),
                             still(ids, begin),
                             still(origins, begin),
                             lead.places(axis),
                             still(values.places(0))};
              simplify(all);
              const bool share_id = all[3].strides[0] == 0 && all[5].strides[0] == 0;
              const Spots spots(all[0], share_id ? kernel.width : 1);
              plan.run(kernel, spots.count, all[1], all[2], all[3], all[4], plan.status(),
                       all[5].strides, all[6].strides, all[0].shape, spots.band, spots.lanes, count,
                       table.shape[axis], values.strides[axis], table.strides[axis],
                       ids.strides[axis], axis == 0, sorts, plan.word(0));
            }
          },
          with_workspace};
}

}  // namespace tenon::gpu
