// Attention and its gradient on tensor cores: the passes of kernels/attention_tiles.cl.
#include "recipes.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::gpu {
namespace {

constexpr int rows_in_a_group = 64;
constexpr std::array depths{64, 128};  // a head's width is padded to one of these
constexpr int tile_elements = 4096;
constexpr i64 longest = 1 << 30;  // the kernel counts keys and queries in 32 bits

i64 depth_of(const AttentionTiles::Operands& all) {
  return std::max(all.key.shape[3], all.value.shape[3]);
}

}  // namespace

bool AttentionTiles::suits(const Preparation& call, std::initializer_list<std::size_t> floats) {
  const tenon_dtype dtype = call.dtype(0);
  return call.compiler().abilities().tensor_cores && hal::element_size(dtype) == 2 &&
         std::ranges::all_of(floats, [&](std::size_t i) { return call.dtype(i) == dtype; });
}

bool AttentionTiles::takes(const Operands& all) {
  return depth_of(all) <= depths.back() && all.query.shape[2] > 0 &&
         std::max(all.query.shape[1], all.key.shape[1]) < longest;
}

AttentionTiles::AttentionTiles(const Preparation& call, Pass pass, tenon_dtype bias,
                               tenon_dtype state)
    : pass_(pass), causal_(call.attribute(0) != 0), drops_(state != 0) {
  for (std::size_t i = 0; i < depths.size(); ++i) {
    const int step = tile_elements / depths[i];
    kernels_[i] = call.compile(
        {.file = "attention_tiles",
         .tensors = {{"query", call.dtype(0)}, {"bias", bias}, {"state", state}},
         .constants = {{"PASS", static_cast<i64>(pass)}, {"DEPTH", depths[i]}, {"STEP", step}},
         .resident_groups = pass == Pass::out || pass == Pass::grad_value ? 3 : 2,
         .scratch_words = 2 * (tile_elements + 12 * step)});
  }
}

i64 AttentionTiles::groups(const Operands& all) const {
  const i64 key_heads = all.key.shape[2];
  const i64 rows = pass_ <= Pass::grad_query ? all.query.shape[1] * all.query.shape[2] / key_heads
                                             : all.key.shape[1];
  return all.query.shape[0] * key_heads * ceil_div(rows, rows_in_a_group);
}

void AttentionTiles::plan(Plan& plan, const Operands& all, const Tensor& result,
                          const Tensor& mixes) const {
  const Tensor &query = all.query, &key = all.key;
  const i64 parts = mixes ? mixes.shape[1] : 1;
  const double dropout = drops_ ? plan.exact_real(1) : 0;
  const auto least_kept = static_cast<float>(dropout);
  const auto kept_factor = least_kept < 1 ? static_cast<float>(1 / (1 - dropout)) : 0;
  const auto launch = [&](bool again) {
    plan.run(kernels_[depth_of(all) <= depths[0] ? 0 : 1], groups(all) * parts * group_size, query,
             key, all.value, all.key_lengths, all.query_offsets, all.slots, all.out, all.logsumexp,
             all.bias, all.state, all.grad_out, all.facts, result, mixes, plan.status(),
             query.shape[1], key.shape[2], query.shape[2] / key.shape[2], key.shape[0],
             key.shape[1], key.shape[3], all.value.shape[3], causal_, bool{all.key_lengths},
             bool{all.query_offsets}, bool{all.slots}, bool{all.logsumexp}, parts, again,
             plan.real(0), least_kept, kept_factor);
  };
  launch(false);
  if (pass_ == Pass::grad_query && query.dtype == TENON_F16 && all.bias &&
      all.bias.dtype != TENON_BOOL)
    launch(true);
}

Recipe prepare_attention_backward(const Preparation& call) {
  using Pass = AttentionTiles::Pass;
  if (!AttentionTiles::suits(call, {1, 2, 5, 7, 8, 9, 10})) {
    hal::decline("the kernel needs tensor cores, and operands of one 16-bit dtype");
  }
  const auto prepare = [&](Pass pass) {
    return AttentionTiles(call, pass, call.dtype(11), call.dtype(12));
  };
  return {[for_query = prepare(Pass::grad_query), for_key = prepare(Pass::grad_key),
           for_value = prepare(Pass::grad_value)](Plan& plan) {
            const auto [query, key, value, key_lengths, offsets, out, logsumexp, grad_out,
                        grad_query, grad_key, grad_value, bias, state] = plan.tensors<13>();
            const Tensor facts = plan.scratch({query.shape[0], query.shape[2], query.shape[1], 4});
            const AttentionTiles::Operands all{query,   key,   value,    key_lengths,
                                               offsets, {},    out,      logsumexp,
                                               bias,    state, grad_out, facts};
            if (!AttentionTiles::takes(all)) hal::decline("the kernel is for a width up to 128");
            for_query.plan(plan, all, grad_query);
            for_key.plan(plan, all, grad_key);
            for_value.plan(plan, all, grad_value);
          },
          with_workspace};
}

}  // namespace tenon::gpu
