// `fold`: how its results and their elements are shared out among threads.
#include <algorithm>

#include "recipes.hpp"

namespace tenon::gpu {
namespace {

constexpr i64 least_steps = 4;        // for a member of a team
constexpr i64 least_part_steps = 16;  // for a member, if that takes a second launch
constexpr i64 most_steps = 256;       // since the error of a thread's sum grows with them
constexpr i64 widest_run = 32;        // of threads that read neighbouring chunks
constexpr i64 waves = 3;              // of groups, so that the last leaves little of the GPU idle

Word word_of(double value, tenon_dtype dtype) {
  return {dtype == TENON_F64 ? std::bit_cast<std::uint64_t>(value)
                             : std::bit_cast<std::uint32_t>(static_cast<float>(value))};
}

}  // namespace

Fold::Fold(const Preparation& call, i64 kind, tenon_dtype x, tenon_dtype out, tenon_dtype index,
           tenon_dtype variance)
    : value_(hal::operators::accumulator(x, out)),
      kernel_(call.compile(
          {.file = "fold",
           .tensors = {{"x", x}, {"out", out}, {"index", index}, {"variance", variance}},
           .constants = {{"KIND", kind}},
           .value = value_,
           .axes = call.axes(),
           .resident_groups = 5})) {}

void Fold::plan(Plan& plan, const std::array<Tensor, 4>& operands, std::uint32_t axes,
                double correction) const {
  std::array<Tensor, 4> kept;
  std::ranges::transform(operands, kept.begin(), [&](const Tensor& t) { return t.only(~axes); });
  simplify(kept);
  std::array folded{operands[0].only(axes), Tensor{}};
  if (operands[2]) folded[1] = Tensor::numbering(folded[0].extents());
  simplify(folded);

  const bool across = is_closer(kept[0].strides[0], folded[0].strides[0]);
  const Spots tasks(kept[0], across ? kernel_.width : 1);
  const Spots steps(folded[0], across ? 1 : kernel_.width);
  i64 team = power_of_two(steps.count / least_steps, group_size);
  if (across) {
    team = std::min({team, group_size / power_of_two(tasks.count, widest_run),
                     power_of_two(enough_threads / tasks.count, group_size)});
  } else if (tasks.count * widest_run >= waves * enough_threads &&
             steps.count <= widest_run * most_steps) {
    team = std::min(team, widest_run);  // which needs no barrier
  }
  const i64 parts = std::max({i64{1}, ceil_div(steps.count, team * most_steps),
                              std::min(waves * enough_threads / (tasks.count * team),
                                       steps.count / (team * least_part_steps))});
  const Tensor states =
      parts > 1 ? plan.scratch({tasks.count, parts, tasks.lanes, 3}, TENON_U64) : Tensor{};
  const Word divisor =
      word_of(std::max(static_cast<double>(folded[0].count()) - correction, 0.0), value_);

  const auto pass = [&](i64 members, i64 spacing, i64 count, i64 own_parts, i64 earlier_parts) {
    plan.run(kernel_, ceil_div(tasks.count * members, group_size) * own_parts * group_size, kept[0],
             kept[1], kept[2], kept[3], states, kept[0].shape, tasks.band, folded[0].shape,
             steps.band, folded[0].strides, folded[1].strides, across, members, spacing, count,
             own_parts, earlier_parts, divisor);
  };
  plan.loops(parts / group_size);
  pass(team, across ? group_size / team : 1, steps.count, parts, 0);
  if (parts > 1) pass(power_of_two(parts / least_steps, group_size), 1, 0, 1, parts);
}

Recipe prepare_fold(const Preparation& call) {
  const Fold kernel(call, call.attribute(0), call.dtype(0), call.dtype(1), call.dtype(2),
                    call.dtype(3));
  return {[kernel, axes = static_cast<std::uint32_t>(call.attribute(1))](Plan& plan) {
            kernel.plan(plan, plan.tensors<4>(), axes, plan.exact_real(0));
          },
          with_workspace};
}

}  // namespace tenon::gpu
