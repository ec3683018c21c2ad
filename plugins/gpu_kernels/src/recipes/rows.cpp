// The operators in which a team takes a row: softmax, the norms and cross entropy.
#include <algorithm>

#include "recipes.hpp"

namespace tenon::gpu {
namespace {

// Runs a kernel whose tensors are followed by `rows`, `width` and `team`, and then by `rest`. The
// team depends on the width alone, so a row's bits do not depend on the batch that it is in.
template <typename... Rest>
void run_on_rows(Plan& plan, const Prepared& kernel, std::initializer_list<Tensor> tensors,
                 const Rest&... rest) {
  const i64 rows = tensors.begin()->shape[0], width = tensors.begin()->shape[1];
  const i64 team = power_of_two(ceil_div(width, kernel.width) / 4, group_size);
  Arguments arguments(kernel);
  for (const Tensor& tensor : tensors) arguments.add(tensor);
  for (const i64 number : {rows, width, team}) arguments.add(number);
  (arguments.add(rest), ...);
  plan.loops(4 * ceil_div(width, team * kernel.width));
  plan.run(rows * team, arguments);
}

}  // namespace

Recipe prepare_softmax(const Preparation& call) {
  const Prepared kernel = call.compile({.file = "softmax",
                                        .tensors = call.tensors(),
                                        .constants = {{"LOGARITHM", call.attribute(0)}}});
  return {[=](Plan& plan) { run_on_rows(plan, kernel, {plan.tensor(0), plan.tensor(1)}); }};
}

Recipe prepare_layer_norm(const Preparation& call) {
  const Prepared kernel =
      call.compile({.file = "norm", .tensors = call.tensors(), .constants = {{"CENTRED", 1}}});
  return {[=](Plan& plan) {
    const auto [x, weight, bias, out] = plan.tensors<4>();
    run_on_rows(plan, kernel, {x, weight, bias, out}, plan.real(0));
  }};
}

Recipe prepare_rms_norm(const Preparation& call) {
  Variant variant{.file = "norm", .tensors = call.tensors(), .constants = {{"CENTRED", 0}}};
  variant.tensors.emplace_back("bias", 0);
  return {[kernel = call.compile(variant)](Plan& plan) {
    const auto [x, weight, out] = plan.tensors<3>();
    run_on_rows(plan, kernel, {x, weight, Tensor{}, out}, plan.real(0));
  }};
}

Recipe prepare_layer_norm_backward(const Preparation& call) {
  Variant variant{.file = "norm_grad_x", .tensors = call.tensors()};
  variant.tensors.emplace_back("standards", TENON_F32);
  const Prepared for_x = call.compile(variant);
  variant.file = "norm_grad_parameters";
  const Prepared for_parameters = call.compile(variant);
  const Fold sum(call, hal::operators::fold::sum, TENON_F32, TENON_F32);
  return {[=](Plan& plan) {
            constexpr i64 least_rows = 16, most_rows = 256;  // in a part
            const auto [x, weight, grad_out, grad_x, grad_weight, grad_bias] = plan.tensors<6>();
            const i64 rows = x.shape[0], width = x.shape[1];
            const i64 chunks = ceil_div(width, for_parameters.width);
            const Tensor standards = plan.scratch({rows, 3});
            run_on_rows(plan, for_x, {x, weight, grad_out, grad_x, standards}, plan.real(0));

            const i64 part_size = std::clamp(rows * chunks / enough_threads, least_rows, most_rows);
            const i64 parts = std::max<i64>(ceil_div(rows, part_size), 1);
            const std::array wanted{grad_weight.with_axis(0, 1), grad_bias.with_axis(0, 1)};
            std::array sums = wanted;
            if (parts > 1) sums = {plan.scratch({parts, width}), plan.scratch({parts, width})};
            plan.run(for_parameters, parts * chunks, x, grad_out, standards, sums[0], sums[1], rows,
                     width, parts, part_size);
            for (std::size_t i = 0; parts > 1 && i < 2; ++i)
              sum.plan(plan, {sums[i], wanted[i]}, 1);
          },
          with_workspace};
}

Recipe prepare_cross_entropy_rows(const Preparation& call) {
  const Prepared kernel = call.compile({.file = "cross_entropy_rows", .tensors = call.tensors()});
  return {[=](Plan& plan) {
    const auto [logits, labels, row_max, row_sum, label_logit] = plan.tensors<5>();
    run_on_rows(plan, kernel, {logits, labels, row_max, row_sum, label_logit, plan.status()},
                plan.word(0), plan.word(1), plan.word(2));
  }};
}

}  // namespace tenon::gpu
