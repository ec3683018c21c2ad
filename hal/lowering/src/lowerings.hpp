// Each adds the steps of a call of that operator, in any of its versions.
#pragma once

#include "steps.hpp"

namespace tenon::lowering {

void lower_fill(Recipe& recipe);
void lower_gather(Recipe& recipe);
void lower_scatter(Recipe& recipe);
void lower_random(Recipe& recipe);
void lower_sample(Recipe& recipe);
void lower_binary(Recipe& recipe);
void lower_select(Recipe& recipe);
void lower_unary(Recipe& recipe);
void lower_reduce(Recipe& recipe);
void lower_argmax(Recipe& recipe);
void lower_conv1d(Recipe& recipe);
void lower_convolution(Recipe& recipe);
void lower_convolution_backward_input(Recipe& recipe);
void lower_convolution_backward_weight(Recipe& recipe);
void lower_layer_norm(Recipe& recipe);
void lower_rms_norm(Recipe& recipe);
void lower_group_norm(Recipe& recipe);
void lower_softmax(Recipe& recipe);
void lower_attention(Recipe& recipe);
void lower_rope(Recipe& recipe);
void lower_gelu_backward(Recipe& recipe);
void lower_layer_norm_backward(Recipe& recipe);
void lower_attention_backward(Recipe& recipe);
void lower_cross_entropy_rows(Recipe& recipe);
void lower_cross_entropy_backward(Recipe& recipe);
void lower_ctc_loss(Recipe& recipe);
void lower_adamw(Recipe& recipe);
void lower_unscale(Recipe& recipe);
void lower_update_loss_scale(Recipe& recipe);

}  // namespace tenon::lowering
