// The CTC loss.
#include "recipes.hpp"

namespace tenon::gpu {

Recipe prepare_ctc_loss(const Preparation& call) {
  // The paths can be far larger than any operand.
  Variant variant{.file = "ctc_paths",
                  .tensors = call.tensors(),
                  .constants = {{"SHARES_MEMORY", 1}},
                  .has_long_indices = true};
  variant.tensors.insert(variant.tensors.end(), {{"paths", TENON_F32}, {"outcomes", TENON_I32}});
  const Prepared for_paths = call.compile(variant);
  variant.file = "ctc_grad";
  variant.constants.clear();
  const Prepared for_grad = call.dtype(6) != 0 ? call.compile(variant) : Prepared{};
  return {[=, zero_infinity = call.attribute(0)](Plan& plan) {
            const auto [log_probs, labels, input_lengths, label_lengths, row_scale, loss, grad] =
                plan.tensors<7>();
            const i64 batch = log_probs.shape[0], frames = log_probs.shape[1];
            const i64 classes = log_probs.shape[2], directions = grad ? 2 : 1;
            const Tensor paths =
                plan.scratch({batch, directions, frames + 1, 2 * labels.shape[1] + 1});
            const Tensor outcomes = plan.scratch({batch}, TENON_I32);
            const i64 rounds = ceil_div(2 * labels.shape[1] + 1, group_size) + 1;
            plan.loops(labels.shape[1] + frames * (1 + rounds + sharing_steps(group_size)));
            plan.run(for_paths, batch * directions * group_size, log_probs, labels, input_lengths,
                     label_lengths, loss, paths, outcomes, plan.status(), directions, frames,
                     classes, labels.shape[1], plan.word(0), zero_infinity);
            if (!grad) return;
            plan.loops(2 * rounds + ceil_div(classes, group_size) * (2 + labels.shape[1]));
            plan.run(for_grad, batch * frames * group_size, log_probs, labels, input_lengths,
                     row_scale, paths, outcomes, grad, frames, classes, plan.word(0));
          },
          with_workspace};
}

}  // namespace tenon::gpu
