// Attention, and rotary positions. Where tensor cores cannot take it, attention for many queries is
// left to its lowering, whose products reach the vendor's library.
#include <algorithm>
#include <optional>

#include "recipes.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::gpu {
namespace {

constexpr int width = 8;
constexpr i64 few_queries = 8;
// Below this many multiplications, the lowering's many launches cost more than they save.
constexpr double little_work = 1 << 24;
constexpr i64 least_part_steps = 8;    // keys for each team, if parts take a second launch
constexpr i64 least_tiled_part = 256;  // the same for a group on tensor cores
constexpr i64 enough_tiled_groups = i64{3} * 132;

class Attention {
 public:
  explicit Attention(const Preparation& call) : causal_(call.attribute(0) != 0) {
    if (AttentionTiles::suits(call, {1, 2, 6})) {
      tiles_.emplace(call, AttentionTiles::Pass::out, call.dtype(8), call.dtype(9));
    } else if (call.dtype(0) == TENON_F64 || call.dtype(9) != 0) {
      hal::decline("the kernel has no f64, and dropout only on tensor cores");
    }
    Variant variant{.file = "attention", .tensors = call.tensors(), .width = width};
    variant.tensors.resize(8);
    variant.tensors.insert(variant.tensors.end(), {{"bias", call.dtype(8)}, {"mixes", TENON_F32}});
    kernel_ = call.compile(variant);
  }

  void operator()(Plan& plan) const {
    const auto [query, key, value, key_lengths, offsets, slots, out, logsumexp, bias, state] =
        plan.tensors<10>();
    const AttentionTiles::Operands all{query, key, value,     key_lengths, offsets,
                                       slots, out, logsumexp, bias,        state};
    const i64 queries = query.shape[1], heads = query.shape[2], keys = key.shape[1];
    const i64 depth = std::max(key.shape[3], value.shape[3]);
    const i64 tasks = query.shape[0] * queries * heads;
    const bool is_tiled = tiles_ && AttentionTiles::takes(all);
    const double work = static_cast<double>(tasks) * static_cast<double>(keys * depth);
    if (!is_tiled && (state || depth > i64{group_size} * width ||
                      (queries > few_queries && work > little_work))) {
      hal::decline("without tensor cores, the kernel is for few queries of a width up to 1,024");
    }
    const i64 team = power_of_two(ceil_div(depth, width), group_size);
    const i64 parts = std::max<i64>(
        1, is_tiled ? std::min(enough_tiled_groups / tiles_->groups(all), keys / least_tiled_part)
                    : std::min(2 * enough_threads / (tasks * group_size),
                               keys * team / (group_size * least_part_steps)));
    // Two more for the maximum and the weight, and two so that rows stay aligned.
    const Tensor mixes = parts > 1 ? plan.scratch({tasks, parts, value.shape[3] + 4}) : Tensor{};
    const auto pass = [&](i64 own_parts, i64 earlier_parts) {
      plan.run(kernel_, tasks * own_parts * group_size, query, key, value, key_lengths, offsets,
               slots, out, logsumexp, bias, mixes, plan.status(), queries, heads,
               heads / key.shape[2], key.shape[0], keys, key.shape[3], value.shape[3], team,
               causal_, own_parts, earlier_parts, plan.real(0));
    };
    plan.loops(ceil_div(ceil_div(keys, parts) * team, group_size) * (1 + sharing_steps(team)) +
               parts);
    is_tiled ? tiles_->plan(plan, all, out, mixes) : pass(parts, 0);
    if (parts > 1) pass(1, parts);
  }

 private:
  bool causal_;
  Prepared kernel_;
  std::optional<AttentionTiles> tiles_;
};

}  // namespace

Recipe prepare_attention(const Preparation& call) { return {Attention(call), with_workspace}; }

Recipe prepare_rope(const Preparation& call) {
  return {[kernel = call.compile({.file = "rope", .tensors = call.tensors()})](Plan& plan) {
    const auto [x, positions, frequencies, out] = plan.tensors<4>();
    const i64 tokens = x.shape[0], heads = x.shape[1], pairs = frequencies.shape[0];
    const i64 chunks = tokens * ceil_div(pairs, kernel.width);
    const i64 sharers = std::clamp<i64>(enough_threads / chunks, 1, heads);
    plan.loops(ceil_div(heads, sharers));
    plan.run(kernel, chunks * sharers, x, positions, frequencies, out, tokens, heads, pairs,
             sharers);
  }};
}

}  // namespace tenon::gpu
