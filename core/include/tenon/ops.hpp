// The standard operators of a forward pass; gradients and losses are in training.hpp, and more
// functions in math.hpp, convolution.hpp and map.hpp.
//
// Each function is a command of its stream, which a graph can capture. It returns before the work
// is done, unless the device has no kernel for it and the CPU stands in.
//
// Operands may be any views. The result is a new tensor with the first operand's dtype, unless
// `out` is given: then it is written there, and `out` may have another float dtype. An empty Tensor
// stands for an optional operand that is absent. Ids, positions and lengths are i32 or i64; a value
// that an i32 cannot hold is bad data.
#pragma once

#include <cstdint>
#include <memory>

#include "tenon/tensor.hpp"

namespace tenon::detail {
struct AttentionSettings;
}

namespace tenon::ops {

// Elementwise operators. Operands broadcast as in NumPy, and `out` may be one of them. Two
// different dtypes among f16, bf16 and f32 give f32; all others promote as in PyTorch, so dividing
// integers gives f32. The binary ones return nothing when given `out`, which keeps the cheapest
// launches free of a handle's copy.

[[nodiscard]] TENON_API Tensor add(const Stream& stream, const Tensor& a, const Tensor& b);
TENON_API void add(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out);
[[nodiscard]] TENON_API Tensor subtract(const Stream& stream, const Tensor& a, const Tensor& b);
TENON_API void subtract(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out);
[[nodiscard]] TENON_API Tensor multiply(const Stream& stream, const Tensor& a, const Tensor& b);
TENON_API void multiply(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out);
[[nodiscard]] TENON_API Tensor divide(const Stream& stream, const Tensor& a, const Tensor& b);
TENON_API void divide(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out);
[[nodiscard]] TENON_API Tensor minimum(const Stream& stream, const Tensor& a, const Tensor& b);
TENON_API void minimum(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out);
[[nodiscard]] TENON_API Tensor maximum(const Stream& stream, const Tensor& a, const Tensor& b);
TENON_API void maximum(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out);
// Comparisons give bool.
[[nodiscard]] TENON_API Tensor equal(const Stream& stream, const Tensor& a, const Tensor& b);
TENON_API void equal(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out);
[[nodiscard]] TENON_API Tensor less(const Stream& stream, const Tensor& a, const Tensor& b);
TENON_API void less(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out);

// `condition ? a : b`. Mask with this, since multiplying by 0 keeps NaN. If `a`, `b` and `out` have
// one dtype, it keeps every bit.
TENON_API Tensor select(const Stream& stream, const Tensor& condition, const Tensor& a,
                        const Tensor& b, const Tensor& out = {});

TENON_API Tensor exp(const Stream& stream, const Tensor& x, const Tensor& out = {});
TENON_API Tensor log(const Stream& stream, const Tensor& x, const Tensor& out = {});
TENON_API Tensor sqrt(const Stream& stream, const Tensor& x, const Tensor& out = {});
TENON_API Tensor gelu(const Stream& stream, const Tensor& x, const Tensor& out = {});
TENON_API Tensor gelu_tanh(const Stream& stream, const Tensor& x, const Tensor& out = {});
TENON_API Tensor silu(const Stream& stream, const Tensor& x, const Tensor& out = {});
// `scale * x + offset`
TENON_API Tensor affine(const Stream& stream, const Tensor& x, double scale, double offset = 0,
                        const Tensor& out = {});

// Reductions. They drop `axis`. f16 and bf16 give f32, and sums of bool and integers give i64.

TENON_API Tensor sum(const Stream& stream, const Tensor& x, int axis, const Tensor& out = {});
TENON_API Tensor max(const Stream& stream, const Tensor& x, int axis, const Tensor& out = {});
TENON_API Tensor sum_of_squares(const Stream& stream, const Tensor& x, int axis,
                                const Tensor& out = {});
// i32 indices over the last axis. Ties go to the lower index, and a row of NaN gives -1.
TENON_API Tensor argmax(const Stream& stream, const Tensor& x, const Tensor& out = {});

// Rows of a table [R, ...]. An id outside [0, R) is bad data: taking the result throws.

// `table[ids]`, of shape [ids..., table's row...].
TENON_API Tensor gather(const Stream& stream, const Tensor& table, const Tensor& ids,
                        const Tensor& out = {});
// `table[ids] = rows`, where the last duplicate wins. Rows whose id is `skip_id` are left out.
TENON_API void scatter(const Stream& stream, const Tensor& rows, const Tensor& ids,
                       const Tensor& table, std::int64_t skip_id = INT64_MIN);
// `table[ids] += rows`, where duplicates add up.
TENON_API void scatter_add(const Stream& stream, const Tensor& rows, const Tensor& ids,
                           const Tensor& table, std::int64_t skip_id = INT64_MIN);

// Random numbers. Every device draws the same ones.

// An i64 [2]: the seed, and a counter that starts at 0. Each draw advances the counter on the
// device, so each replay of a graph draws anew.
TENON_API Tensor random_state(const Stream& stream, std::int64_t seed);
TENON_API void fill_uniform(const Stream& stream, const Tensor& state, const Tensor& out,
                            double low = 0, double high = 1);
TENON_API void fill_normal(const Stream& stream, const Tensor& state, const Tensor& out,
                           double mean = 0, double deviation = 1);

// A token for each row of `logits` [B, V]. The settings are [B]: f32 `temperature` (0 gives the
// argmax), i32 `top_k` (0 keeps all), f32 `top_p`, and i64 `seed` and `counter`, which alone decide
// the row's random number.
TENON_API Tensor sample(const Stream& stream, const Tensor& logits, const Tensor& temperature,
                        const Tensor& top_k, const Tensor& top_p, const Tensor& seed,
                        const Tensor& counter, const Tensor& out = {});

// Layers.

// [..., M, K] times [..., K, N], plus `bias` [N]. Leading dimensions broadcast, and `a` may be a
// vector [K]. A transposed view costs no copy. f16, bf16 and f32 mix; f64 and integers do not.
TENON_API Tensor matmul(const Stream& stream, const Tensor& a, const Tensor& b,
                        const Tensor& bias = {}, const Tensor& out = {});
// `out += a b`
TENON_API void matmul_add(const Stream& stream, const Tensor& a, const Tensor& b,
                          const Tensor& out);
// `x` [..., K] times the transpose of `weight` [N, K], plus `bias` [N].
TENON_API Tensor linear(const Stream& stream, const Tensor& x, const Tensor& weight,
                        const Tensor& bias = {}, const Tensor& out = {});

// Channels come last: `x` is [B, T, C], and `weight` [O, taps, C / groups].
TENON_API Tensor conv1d(const Stream& stream, const Tensor& x, const Tensor& weight,
                        const Tensor& bias = {}, std::int64_t stride = 1, std::int64_t padding = 0,
                        std::int64_t groups = 1, const Tensor& out = {});

// These four work over the last axis.
TENON_API Tensor layer_norm(const Stream& stream, const Tensor& x, const Tensor& weight,
                            const Tensor& bias = {}, double epsilon = 1e-5, const Tensor& out = {});
TENON_API Tensor rms_norm(const Stream& stream, const Tensor& x, const Tensor& weight,
                          double epsilon = 1e-5, const Tensor& out = {});
TENON_API Tensor softmax(const Stream& stream, const Tensor& x, const Tensor& out = {});
TENON_API Tensor log_softmax(const Stream& stream, const Tensor& x, const Tensor& out = {});

// Normalises `x` [B, T, C] over each group of channels in the first `lengths[b]` frames. Later
// frames give 0.
TENON_API Tensor group_norm(const Stream& stream, const Tensor& x, const Tensor& weight,
                            const Tensor& bias, std::int64_t groups, const Tensor& lengths = {},
                            double epsilon = 1e-5, const Tensor& out = {});

// How attention pairs queries with keys. Offsets, lengths and slots are [B].
class TENON_API AttentionOptions {
 public:
  // Query q sees the keys up to `q + query_offsets[b]`.
  AttentionOptions& causal(bool on = true);
  AttentionOptions& query_offsets(const Tensor& offsets);
  // Row b sees the keys below `lengths[b]`.
  AttentionOptions& key_lengths(const Tensor& lengths);
  // Row b uses the keys and values of `slots[b]`, in place of b.
  AttentionOptions& slots(const Tensor& slots);
  // Multiplies the scores. Default 1 / sqrt(D).
  AttentionOptions& scale(double scale);
  // Broadcasts to [B, H, Q, K]. A bool is true where the query sees the key, and a float is added
  // to the scaled score. A query that sees no key gives 0.
  AttentionOptions& mask(const Tensor& mask);
  // Takes one draw from a `random_state`. Every call with these options drops the same weights, as
  // attention_backward must, so call this again for each layer and step.
  AttentionOptions& dropout(const Stream& stream, double probability, const Tensor& state);

 private:
  friend struct detail::AttentionSettings;
  std::shared_ptr<const detail::AttentionSettings> settings_;
};

// `query` is [B, Q, H, D], `key` [S, K, G, D] and `value` [S, K, G, E], where G divides H; the
// result is [B, Q, H, E]. `logsumexp` [B, H, Q], which is f32, or f64 with f64 operands, is written
// if given: attention_backward needs it.
TENON_API Tensor attention(const Stream& stream, const Tensor& query, const Tensor& key,
                           const Tensor& value, const AttentionOptions& options = {},
                           const Tensor& logsumexp = {}, const Tensor& out = {});

// Rotates elements j and j + D / 2 of `x` [..., H, D] by `positions` [...] times the f32
// `frequencies` [D / 2]. `out` may be `x`.
TENON_API Tensor rope(const Stream& stream, const Tensor& x, const Tensor& positions,
                      const Tensor& frequencies, const Tensor& out = {});

}  // namespace tenon::ops
