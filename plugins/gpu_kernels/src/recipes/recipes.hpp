// For each operator that has a kernel: which variants it needs, and how it launches them.
#pragma once

#include "plan.hpp"
#include "tenon/hal/operators/fold.hpp"
#include "tenon/hal/operators/map.hpp"

namespace tenon::gpu {

inline constexpr bool with_workspace = true;

// The steps of a loop in which a team shares a value.
constexpr i64 sharing_steps(i64 team) { return std::bit_width(static_cast<std::uint64_t>(team)); }

Recipe prepare_copy(const Preparation& call);
Recipe prepare_map(const Preparation& call);
Recipe prepare_fold(const Preparation& call);
Recipe prepare_take(const Preparation& call);
Recipe prepare_put(const Preparation& call);
Recipe prepare_sort(const Preparation& call);
Recipe prepare_scan(const Preparation& call);
Recipe prepare_matmul(const Preparation& call);
Recipe prepare_softmax(const Preparation& call);
Recipe prepare_layer_norm(const Preparation& call);
Recipe prepare_rms_norm(const Preparation& call);
Recipe prepare_layer_norm_backward(const Preparation& call);
Recipe prepare_cross_entropy_rows(const Preparation& call);
Recipe prepare_attention(const Preparation& call);
Recipe prepare_attention_backward(const Preparation& call);
Recipe prepare_rope(const Preparation& call);
Recipe prepare_ctc_loss(const Preparation& call);

// These are steps of several operators.

class Map {
 public:
  // The dtypes of the operator's operands, with 0 for the absent ones.
  using DTypes = std::array<tenon_dtype, hal::max_operands>;

  Map(const Preparation& call, const hal::operators::map::Program& program, const DTypes& dtypes,
      int axes);
  static Map copy(const Preparation& call, tenon_dtype from, tenon_dtype to, int axes);

  // Takes the outputs that are present, and then the inputs. The scalars are the launch's.
  void plan(Plan& plan, std::vector<Tensor> tensors) const;

 private:
  void launch(Plan& plan, std::vector<Tensor>& tensors) const;

  Prepared kernel_;
  std::vector<std::size_t> indexed_axes_, scalars_;
};

class Fold {
 public:
  Fold(const Preparation& call, i64 kind, tenon_dtype x, tenon_dtype out, tenon_dtype index = 0,
       tenon_dtype variance = 0);

  // The operands are in the operator's order.
  void plan(Plan& plan, const std::array<Tensor, 4>& operands, std::uint32_t axes,
            double correction = 0) const;

 private:
  tenon_dtype value_;
  Prepared kernel_;
};

class Sort {
 public:
  Sort(const Preparation& call, tenon_dtype x, tenon_dtype index);

  void plan(Plan& plan, std::array<Tensor, 3> operands, std::size_t axis, bool descending) const;

 private:
  tenon_dtype key_, origin_;
  Prepared runs_, merge_;
};

class AttentionTiles {
 public:
  enum class Pass : std::uint8_t { out, grad_query, grad_key, grad_value };
  struct Operands {
    Tensor query, key, value, key_lengths, query_offsets, slots, out, logsumexp, bias, state;
    Tensor grad_out{}, facts{};
  };

  // Whether the device has tensor cores, and those operands have the 16-bit dtype of the first.
  static bool suits(const Preparation& call, std::initializer_list<std::size_t> floats);
  static bool takes(const Operands& all);

  AttentionTiles(const Preparation& call, Pass pass, tenon_dtype bias, tenon_dtype state);

  // For each part of the keys.
  i64 groups(const Operands& all) const;
  // With `mixes`, each part leaves its own there, in place of the result.
  void plan(Plan& plan, const Operands& all, const Tensor& result, const Tensor& mixes = {}) const;

 private:
  Pass pass_;
  bool causal_, drops_;
  std::array<Prepared, 2> kernels_;
};

}  // namespace tenon::gpu
