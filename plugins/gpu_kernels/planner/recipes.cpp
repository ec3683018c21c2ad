// For each operator: its grid, and its kernels' arguments in the order that kernels/ declares them.
#include <bit>
#include <cmath>
#include <limits>

#include "plan.hpp"
#include "tenon/hal/operators/arithmetic.hpp"

namespace tenon::gpu {
namespace {

i64 power_of_two_from(i64 count) {
  return static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

// Runs a kernel whose parameters are the memory of the operands `Index`, their walk, and `rest`.
template <std::size_t... Index, typename... Rest>
void elementwise(Plan& plan, Kernel kernel, const Rest&... rest) {
  const Walk walk = walk_over({plan.operand(Index)...});
  plan.run(kernel, element_groups(walk.count), plan.buffer(Index)..., walk, rest...);
}

void fill(Plan& plan) { elementwise<0>(plan, Kernel::fill, plan.integer(0)); }

void copy(Plan& plan) { elementwise<0, 1>(plan, Kernel::copy); }

void cast(Plan& plan) { elementwise<0, 1>(plan, Kernel::cast); }

void gather(Plan& plan) {
  const auto [table, ids, out] = plan.tensors<3>();
  plan.run(Kernel::gather, element_groups(out.shape[0] * out.shape[1]), table, ids, out,
           plan.status(), table.shape[0], out.shape[0], out.shape[1]);
}

void scatter(Plan& plan) {
  // Every owner reads all ids, so more of them do more work, in parallel.
  constexpr i64 most_owners = 64;
  const auto [rows, ids, table] = plan.tensors<3>();
  const i64 owners = power_of_two_from(std::min(rows.shape[0], most_owners));
  plan.run(Kernel::scatter, ceil_div(owners * rows.shape[1], GROUP), rows, ids, table,
           plan.status(), table.shape[0], rows.shape[0], rows.shape[1], owners, plan.attribute(0),
           plan.integer(0));
}

void random(Plan& plan) {
  elementwise<1>(plan, Kernel::random, plan.tensor(0), plan.attribute(0), plan.real(0),
                 plan.real(1));
}

void sample(Plan& plan) {
  const auto [logits, temperature, top_k, top_p, seed, counter, token] = plan.tensors<7>();
  const i64 width = logits.shape[1];
  const i64 index_bits = std::countr_zero(static_cast<std::uint64_t>(power_of_two_from(width)));
  plan.run(Kernel::sample, logits.shape[0], logits, temperature, top_k, top_p, seed, counter, token,
           width, index_bits);
}

void binary(Plan& plan) {
  constexpr i64 most = std::numeric_limits<unsigned>::max();
  const i64 kind = plan.attribute(0);
  const Walk walk = walk_over({plan.operand(0), plan.operand(1), plan.operand(2)});
  DenseBinary task{.count_and_kind = static_cast<unsigned>(walk.count * DENSE_KINDS + kind)};
  bool dense = walk.rank == 1 && walk.count <= most / DENSE_KINDS;
  for (std::size_t o = 0; o < 3; ++o) {
    dense = dense && walk.dtype[o] == TENON_F32 && walk.stride[0][o] == 1 && walk.offset[o] <= most;
    task.offset[o] = static_cast<unsigned>(walk.offset[o]);
  }
  if (dense) {
    plan.run(Kernel::binary_dense, ceil_div(walk.count, GROUP), plan.buffer(0), plan.buffer(1),
             plan.buffer(2), task);
  } else {
    plan.run(Kernel::binary, element_groups(walk.count), plan.buffer(0), plan.buffer(1),
             plan.buffer(2), walk, kind);
  }
}

void select(Plan& plan) { elementwise<0, 1, 2, 3>(plan, Kernel::select); }

void unary(Plan& plan) {
  elementwise<0, 1>(plan, Kernel::unary, plan.attribute(0), plan.real(0), plan.real(1));
}

// A long axis with few results is cut into parts, which a second pass reduces.
void reduce(Plan& plan) {
  constexpr i64 enough_groups = 1024;
  constexpr i64 least_per_thread = 32;
  const auto [x, out] = plan.tensors<2>();
  const i64 count = x.shape[1];
  const i64 columns = x.shape[2];
  const i64 lanes = power_of_two_from(std::min<i64>(columns, MAX_LANES));
  const i64 groups = x.shape[0] * ceil_div(columns, lanes);
  if (groups == 0) return;
  const auto pass = [&](const Tensor& from, const Tensor& to, i64 kind) {
    const i64 parts = to.shape[1];
    plan.run(Kernel::reduce, groups * parts, from, to, from.shape[1], columns, parts,
             ceil_div(from.shape[1], parts), lanes, kind);
  };
  const i64 kind = plan.attribute(0);
  const i64 parts = std::min(enough_groups / groups, count * lanes / (GROUP * least_per_thread));
  if (parts < 2) return pass(x, out.with_axis(1, 1), kind);
  const Tensor partial = plan.scratch({x.shape[0], parts, columns});
  pass(x, partial, kind);
  pass(partial, out.with_axis(1, 1),
       kind == hal::operators::reduce::max ? kind : i64{hal::operators::reduce::sum});
}

void argmax(Plan& plan) {
  const auto [x, out] = plan.tensors<2>();
  plan.run(Kernel::argmax, x.shape[0], x, out, x.shape[1]);
}

void layer_norm(Plan& plan) {
  const auto [x, weight, bias, out] = plan.tensors<4>();
  plan.run(Kernel::row_norm, x.shape[0], x, weight, bias, out, x.shape[1], i64{1}, plan.real(0));
}

void rms_norm(Plan& plan) {
  const auto [x, weight, out] = plan.tensors<3>();
  plan.run(Kernel::row_norm, x.shape[0], x, weight, Tensor{}, out, x.shape[1], i64{0},
           plan.real(0));
}

void group_norm(Plan& plan) {
  const auto [x, weight, bias, lengths, out] = plan.tensors<5>();
  const i64 sets = plan.attribute(0);
  const i64 channels = x.shape[2] / sets;
  const i64 lanes = std::min(power_of_two_from(sets),
                             MAX_LANES / power_of_two_from(std::min<i64>(channels, MAX_LANES)));
  plan.run(Kernel::group_norm, x.shape[0] * ceil_div(sets, lanes), x, weight, bias, lengths, out,
           plan.status(), x.shape[1], sets, channels, lanes, plan.real(0));
}

void softmax(Plan& plan) {
  const auto [x, out] = plan.tensors<2>();
  plan.run(Kernel::softmax, x.shape[0], x, out, x.shape[1], plan.attribute(0));
}

// As `task_of` in attention.h divides a result.
i64 attention_groups(const Tensor& result) {
  const auto [batch, positions, heads, depth] = result.shape;
  return batch * positions * heads * std::max<i64>(1, ceil_div(depth, GROUP));
}

void attention(Plan& plan) {
  const auto [query, key, value, key_lengths, offsets, slots, out, logsumexp] = plan.tensors<8>();
  const auto [batch, queries, heads, depth] = query.shape;
  plan.run(Kernel::attention, attention_groups(out), query, key, value, key_lengths, offsets, slots,
           out, logsumexp, plan.status(), queries, heads, depth, key.shape[1], heads / key.shape[2],
           key.shape[0], plan.attribute(0), plan.real(0));
}

void rope(Plan& plan) {
  const auto [x, positions, frequencies, out] = plan.tensors<4>();
  const i64 pairs = frequencies.shape[0];
  plan.run(Kernel::rope, element_groups(x.shape[0] * x.shape[1] * pairs), x, positions, frequencies,
           out, x.shape[0], x.shape[1], pairs);
}

void gelu_backward(Plan& plan) {
  elementwise<0, 1, 2>(plan, Kernel::gelu_backward, plan.attribute(0));
}

void layer_norm_backward(Plan& plan) {
  const auto [x, weight, grad_out, grad_x, grad_weight, grad_bias] = plan.tensors<6>();
  const i64 rows = x.shape[0];
  const i64 width = x.shape[1];
  const Tensor statistics = plan.scratch({rows, 3});
  plan.run(Kernel::norm_grad_x, rows, x, weight, grad_out, grad_x, statistics, width, plan.real(0));
  plan.run(Kernel::norm_grad_parameters, ceil_div(width, MAX_LANES), x, grad_out, statistics,
           grad_weight, grad_bias, rows, width);
}

void attention_backward(Plan& plan) {
  const auto [query, key, value, key_lengths, offsets, out, logsumexp, grad_out, grad_query,
              grad_key, grad_value] = plan.tensors<11>();
  const auto [batch, queries, heads, depth] = query.shape;
  const i64 keys = key.shape[1];
  const i64 key_heads = key.shape[2];
  const Tensor overlap = plan.scratch({batch, heads, queries});
  plan.run(Kernel::attention_grad_query, attention_groups(grad_query), query, key, value,
           key_lengths, offsets, out, logsumexp, grad_out, grad_query, overlap, plan.status(),
           queries, heads, depth, keys, heads / key_heads, plan.attribute(0), plan.real(0));
  plan.run(Kernel::attention_grad_key, attention_groups(grad_key), query, key, value, key_lengths,
           offsets, logsumexp, grad_out, overlap, grad_key, grad_value, plan.status(), queries,
           key_heads, depth, keys, heads / key_heads, plan.attribute(0), plan.real(0));
}

void cross_entropy_rows(Plan& plan) {
  const auto [logits, labels, row_max, row_sum, label_logit] = plan.tensors<5>();
  plan.run(Kernel::cross_entropy_rows, logits.shape[0], logits, labels, row_max, row_sum,
           label_logit, plan.status(), logits.shape[1], plan.integer(0), plan.integer(1),
           plan.integer(2));
}

void cross_entropy_backward(Plan& plan) {
  const auto [logits, labels, logsumexp, row_scale, grad] = plan.tensors<5>();
  plan.run(Kernel::cross_entropy_backward, element_groups(grad.shape[0] * grad.shape[1]), logits,
           labels, logsumexp, row_scale, grad, plan.status(), grad.shape[0], grad.shape[1],
           plan.integer(0), plan.integer(1), plan.integer(2));
}

void ctc_loss(Plan& plan) {
  const auto [log_probs, labels, input_lengths, label_lengths, row_scale, loss, grad] =
      plan.tensors<7>();
  const auto [batch, frames, classes, unused] = log_probs.shape;
  const bool wants_grad = grad.view.dtype != 0;
  const i64 directions = wants_grad ? 2 : 1;
  const Tensor paths = plan.scratch({batch, directions, frames + 1, 2 * labels.shape[1] + 1});
  const Tensor outcomes = plan.scratch({batch}, TENON_I32);
  plan.run(Kernel::ctc_paths, batch * directions, log_probs, labels, input_lengths, label_lengths,
           loss, paths, outcomes, plan.status(), directions, frames, classes, labels.shape[1],
           plan.integer(0), plan.attribute(0));
  plan.run(Kernel::ctc_grad, wants_grad ? batch * frames : 0, log_probs, labels, input_lengths,
           row_scale, paths, outcomes, grad, frames, classes, plan.integer(0));
}

void adamw(Plan& plan) {
  const auto rate = [&](std::size_t beta) { return static_cast<float>(1 - plan.exact_real(beta)); };
  const auto log = [&](std::size_t beta) {
    return static_cast<float>(std::log(plan.exact_real(beta)));
  };
  elementwise<0, 5, 6, 7>(plan, Kernel::adamw, plan.tensor(1), plan.tensor(2), plan.tensor(3),
                          plan.tensor(4), rate(0), log(0), rate(1), log(1), plan.real(2),
                          plan.real(3));
}

void unscale(Plan& plan) { elementwise<1>(plan, Kernel::unscale, plan.tensor(0), plan.tensor(2)); }

void update_loss_scale(Plan& plan) {
  const auto [overflow, scale, streaks] = plan.tensors<3>();
  plan.run(Kernel::update_loss_scale, 1, overflow, scale, streaks, plan.integer(0), plan.real(1),
           plan.integer(2), plan.real(3));
}

constexpr bool with_workspace = true;
constexpr std::uint32_t weight_and_out = 0b1010;

constexpr Recipe recipes[]{
    {"fill", fill, uses<Kernel::fill>},
    {"copy", copy, uses<Kernel::copy>},
    {"cast", cast, uses<Kernel::cast>},
    {"gather", gather, uses<Kernel::gather>},
    {"scatter", scatter, uses<Kernel::scatter>},
    {"random", random, uses<Kernel::random>},
    {"sample", sample, uses<Kernel::sample>},
    {"binary", binary, uses<Kernel::binary, Kernel::binary_dense>},
    {"select", select, uses<Kernel::select>},
    {"unary", unary, uses<Kernel::unary>},
    {"reduce", reduce, uses<Kernel::reduce>, with_workspace},
    {"argmax", argmax, uses<Kernel::argmax>},
    {"matmul", plan_matmul, uses<Kernel::matmul, Kernel::matmul_finish, Kernel::copy>,
     with_workspace},
    {"conv1d", plan_conv1d,
     uses<Kernel::unfold, Kernel::matmul, Kernel::matmul_finish, Kernel::copy>, with_workspace,
     weight_and_out},
    {"layer_norm", layer_norm, uses<Kernel::row_norm>},
    {"rms_norm", rms_norm, uses<Kernel::row_norm>},
    {"group_norm", group_norm, uses<Kernel::group_norm>},
    {"softmax", softmax, uses<Kernel::softmax>},
    {"attention", attention, uses<Kernel::attention>},
    {"rope", rope, uses<Kernel::rope>},
    {"gelu_backward", gelu_backward, uses<Kernel::gelu_backward>},
    {"layer_norm_backward", layer_norm_backward,
     uses<Kernel::norm_grad_x, Kernel::norm_grad_parameters>, with_workspace},
    {"attention_backward", attention_backward,
     uses<Kernel::attention_grad_query, Kernel::attention_grad_key>, with_workspace},
    {"cross_entropy_rows", cross_entropy_rows, uses<Kernel::cross_entropy_rows>},
    {"cross_entropy_backward", cross_entropy_backward, uses<Kernel::cross_entropy_backward>},
    {"ctc_loss", ctc_loss, uses<Kernel::ctc_paths, Kernel::ctc_grad>, with_workspace},
    {"adamw", adamw, uses<Kernel::adamw>},
    {"unscale", unscale, uses<Kernel::unscale>},
    {"update_loss_scale", update_loss_scale, uses<Kernel::update_loss_scale>},
};

}  // namespace

const Recipe* find_recipe(std::string_view name) {
  const auto* found = std::ranges::find(recipes, name, &Recipe::name);
  return found == std::end(recipes) ? nullptr : found;
}

}  // namespace tenon::gpu
