// One function for each standard operator. The schemas say what they compute.
#pragma once

#include "rows.hpp"

namespace tenon::cpu {

// map.cpp runs the routines that elementwise.cpp prepares.
void map(const Arguments& arguments);
std::shared_ptr<const void> prepare_map(const tenon_signature&, std::span<const Index>);
std::shared_ptr<const void> prepare_fill(const tenon_signature&, std::span<const Index>);
std::shared_ptr<const void> prepare_copy(const tenon_signature&, std::span<const Index>);
std::shared_ptr<const void> prepare_binary(const tenon_signature&, std::span<const Index>);
std::shared_ptr<const void> prepare_unary(const tenon_signature&, std::span<const Index>);

// sampling.cpp
void argmax(const Arguments& arguments);
void sample(const Arguments& arguments);

// fold.cpp
void fold(const Arguments& arguments);
void reduce(const Arguments& arguments);

// indexing.cpp, sort.cpp and scan.cpp
void take(const Arguments& arguments);
void put(const Arguments& arguments);
void gather(const Arguments& arguments);
void scatter(const Arguments& arguments);
void sort(const Arguments& arguments);
void scan(const Arguments& arguments);

// matmul.cpp
std::shared_ptr<const void> prepare_matmul(const tenon_signature&, std::span<const Index>);
void matmul(const Arguments& arguments);
void matmul_v2(const Arguments& arguments);

// convolution.cpp
std::shared_ptr<const void> prepare_convolution(const tenon_signature&, std::span<const Index>);
void convolution(const Arguments& arguments);
void convolution_backward_input(const Arguments& arguments);
void convolution_backward_weight(const Arguments& arguments);
void conv1d(const Arguments& arguments);

// norms.cpp
void layer_norm(const Arguments& arguments);
void rms_norm(const Arguments& arguments);
void group_norm(const Arguments& arguments);
void layer_norm_backward(const Arguments& arguments);
void softmax(const Arguments& arguments);

// attention.cpp and attention_backward.cpp
void attention(const Arguments& arguments);
void attention_v2(const Arguments& arguments);
void attention_backward(const Arguments& arguments);
void attention_backward_v2(const Arguments& arguments);
// Declines f64, which then runs as the lowering.
std::shared_ptr<const void> prepare_attention(const tenon_signature&, std::span<const Index>);

// training.cpp
void cross_entropy_rows(const Arguments& arguments);
void cross_entropy_backward(const Arguments& arguments);
void gelu_backward(const Arguments& arguments);
void adamw(const Arguments& arguments);
void unscale(const Arguments& arguments);

// ctc.cpp
void ctc_loss(const Arguments& arguments);
std::uint64_t ctc_workspace_bytes(const tenon_launch& launch);

}  // namespace tenon::cpu
