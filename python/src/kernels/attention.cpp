// Scaled dot-product attention, whose memory does not grow with the square of the length.
#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/GradMode.h>

#include <tenon/training.hpp>

#include "dispatch/registry.hpp"
#include "graphs/draws.hpp"

namespace torch_tenon {
namespace {

using T = const Tensor&;
using MaybeScale = std::optional<double>;

bool can_fuse(T query, T key, T value, const std::optional<Tensor>& mask, double dropout,
              bool causal, bool grouped) {
  // `torch.func` has no rules for the fused operator.
  constexpr c10::DispatchKeySet transformed(
      {c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper});
  if (mask && mask->defined() && mask->key_set().has_any(transformed)) return false;
  for (T each : {query, key, value}) {
    if (each.key_set().has_any(transformed) || each.dim() != 4 || each.is_nested() ||
        !each.is_floating_point() || !is_real(each.scalar_type()) || each.sym_numel() == 0 ||
        each.sym_size(0) != query.sym_size(0)) {
      return false;
    }
  }
  const c10::SymInt heads = query.sym_size(1), shared = key.sym_size(1);
  if (shared != value.sym_size(1) || (grouped ? heads % shared != 0 : heads != shared) ||
      query.sym_size(3) != key.sym_size(3) || key.sym_size(2) != value.sym_size(2) || dropout < 0 ||
      dropout >= 1) {
    return false;
  }
  if (!mask || !mask->defined()) return true;
  const c10::SymInt scores[]{query.sym_size(0), heads, query.sym_size(2), key.sym_size(2)};
  return !causal && !(mask->requires_grad() && c10::GradMode::is_enabled()) &&
         at::is_expandable_to(mask->sym_sizes(), scores);
}

// A program that asks for any of CUDA's fused kernels gets Tenon's.
int64_t choose(T query, T key, T value, const std::optional<Tensor>& mask, double dropout,
               bool causal, MaybeScale, bool grouped) {
  const at::Context& settings = at::globalContext();
  const bool may_fuse = settings.userEnabledOverrideableSDP() || settings.userEnabledFlashSDP() ||
                        settings.userEnabledMemEfficientSDP() || settings.userEnabledCuDNNSDP();
  return static_cast<int64_t>(may_fuse &&
                                      can_fuse(query, key, value, mask, dropout, causal, grouped)
                                  ? at::SDPBackend::overrideable
                                  : at::SDPBackend::math);
}

// PyTorch has the heads before the positions.
View by_position(T tensor) { return view(tensor).transpose(1, 2); }

Tensor new_by_position(T model, int64_t width) {
  return new_tensor({model.size(0), model.size(2), model.size(1), width}, model.scalar_type())
      .transpose(1, 2);
}

ops::AttentionOptions options_for(T mask, double dropout, T state, bool causal, MaybeScale scale) {
  ops::AttentionOptions options;
  options.causal(causal);
  if (mask.defined()) options.mask(view(mask));
  if (scale) options.scale(*scale);
  if (dropout > 0) options.dropout(stream(), dropout, tenon::clone(stream(), view(state)));
  return options;
}

void forward(Arguments given, T, Results& results) {
  T query = given[0].toTensor(), key = given[1].toTensor(), value = given[2].toTensor();
  const double dropout = given[4].toDouble();
  const Tensor state =
      dropout > 0 ? wrap(CapturedDraws::next_state(1)) : new_tensor({2}, at::kLong);
  const Tensor unused = new_tensor({0}, at::kLong);
  const Tensor out = new_by_position(query, value.size(3));
  const Tensor logsumexp = new_tensor(query.sizes().slice(0, 3), scalar_type_of(wide_dtype(query)));
  ops::attention(stream(), by_position(query), by_position(key), by_position(value),
                 options_for(unpack<Tensor>(given[3]), dropout, state, given[5].toBool(),
                             unpack<MaybeScale>(given[7])),
                 view(logsumexp), by_position(out));
  results = {out,         logsumexp, Tensor(), Tensor(), query.size(2),
             key.size(2), state,     unused,   Tensor()};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> backward(T grad, T query, T key, T value, T mask,
                                                    std::array<bool, 4> wanted, T out, T logsumexp,
                                                    T, T, int64_t, int64_t, double dropout,
                                                    bool causal, T state, T, MaybeScale scale) {
  TORCH_CHECK(!wanted[3] || !mask.defined(), "fused attention has no gradient for its mask");
  const Tensor grad_query = new_by_position(query, query.size(3));
  const Tensor grad_key = new_by_position(key, key.size(3));
  const Tensor grad_value = new_by_position(value, value.size(3));
  ops::attention_backward(stream(), by_position(query), by_position(key), by_position(value),
                          by_position(out), view(logsumexp), by_position(grad),
                          by_position(grad_query), by_position(grad_key), by_position(grad_value),
                          options_for(mask, dropout, state, causal, scale));
  return {grad_query, grad_key, grad_value, Tensor()};
}

KERNELS {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose);
  define("_fused_sdp_choice", choose);
  define_body("_scaled_dot_product_fused_attention_overrideable", forward);
  define("_scaled_dot_product_fused_attention_overrideable_backward", backward);
}

}  // namespace
}  // namespace torch_tenon
