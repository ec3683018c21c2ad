// `sort`: runs that a group sorts, and then merges of twice the length each time.
#include "recipes.hpp"
#include "tenon/hal/dtype.hpp"

namespace tenon::gpu {
namespace {

constexpr int tile = 1024;

}  // namespace

Sort::Sort(const Preparation& call, tenon_dtype x, tenon_dtype index)
    : key_(hal::element_size(x) == 8 ? TENON_U64 : TENON_U32), origin_(call.index_dtype()) {
  Variant variant{
      .file = "sort_runs",
      .tensors = {{"x", x}, {"out", x}, {"index", index}, {"keys", key_}, {"origins", origin_}},
      .constants = {{"TILE", tile}},
      .axes = call.axes(),
      .scratch_words = tile * (1 + hal::element_size(key_) / 4)};
  runs_ = call.compile(variant);
  variant.file = "sort_merge";
  variant.tensors[0].second = variant.tensors[1].second = bits_of(x);
  merge_ = call.compile(variant);
}

void Sort::plan(Plan& plan, std::array<Tensor, 3> operands, std::size_t axis,
                bool descending) const {
  line_up(operands, axis);
  const auto& [x, out, index] = operands;
  const i64 count = x.shape[0], kept = out.shape[0], lines = x.count() / count;
  const auto room = [&](bool needed) {
    return needed ? std::array{plan.scratch({x.count()}, key_), plan.scratch({x.count()}, origin_)}
                  : std::array<Tensor, 2>{};
  };
  i64 run = power_of_two(count, tile);
  auto now = room(count > run), other = room(count > 2 * run);
  plan.run(runs_, ceil_div(lines * ceil_div(count, run) * run, tile) * group_size, x, out, index,
           now[0], now[1], x.shape, lines, kept, run, count <= run, descending);
  for (; run < count; run *= 2) {
    std::swap(now, other);
    plan.run(merge_, lines * ceil_div(count, run) * std::min(run, kept), x, out, index, now[0],
             now[1], x.shape, lines, kept, run, count <= 2 * run, other[0], other[1]);
  }
}

Recipe prepare_sort(const Preparation& call) {
  return {[kernel = Sort(call, call.dtype(0), call.dtype(2)),
           axis = static_cast<std::size_t>(call.attribute(0)), descending = call.attribute(1) != 0](
              Plan& plan) { kernel.plan(plan, plan.tensors<3>(), axis, descending); },
          with_workspace};
}

}  // namespace tenon::gpu
