#include "gpu_kernels/operator.hpp"

#include <algorithm>

#include "recipes/recipes.hpp"
#include "tenon/hal/operators.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::gpu {
namespace {

struct Entry {
  std::string_view name;
  Recipe (*prepare)(const Preparation&);
};

// The general operators, and those whose lowerings would move more bytes or launch more.
constexpr Entry recipes[]{{"copy", prepare_copy},
                          {"map", prepare_map},
                          {"fold", prepare_fold},
                          {"take", prepare_take},
                          {"put", prepare_put},
                          {"sort", prepare_sort},
                          {"scan", prepare_scan},
                          {"matmul", prepare_matmul},
                          {"softmax", prepare_softmax},
                          {"layer_norm", prepare_layer_norm},
                          {"rms_norm", prepare_rms_norm},
                          {"layer_norm_backward", prepare_layer_norm_backward},
                          {"cross_entropy_rows", prepare_cross_entropy_rows},
                          {"attention", prepare_attention},
                          {"attention_backward", prepare_attention_backward},
                          {"rope", prepare_rope},
                          {"ctc_loss", prepare_ctc_loss}};

}  // namespace

Operator::Operator(const tenon_signature& signature, Compiler& compiler)
    : most_loop_steps_(compiler.abilities().most_loop_steps) {
  const auto* entry = std::ranges::find(recipes, signature.name, &Entry::name);
  if (entry == std::end(recipes)) {
    hal::decline(std::string("there is no kernel for ") + signature.name);
  }
  const hal::Schema* schema = hal::find_schema(signature.name, signature.version);
  if (schema == nullptr || signature.version > 2) {
    hal::decline("there is no kernel for version " + std::to_string(signature.version));
  }
  recipe_ = entry->prepare(Preparation(signature, *schema, compiler));
}

std::uint64_t Operator::workspace_size(const tenon_launch& launch) const {
  Plan plan(launch, nullptr);
  recipe_.plan(plan);
  if (most_loop_steps_ != 0 && plan.loop_steps() > most_loop_steps_) {
    hal::decline("a thread may need " + std::to_string(plan.loop_steps()) +
                 " steps of its loops, and the device ends them after " +
                 std::to_string(most_loop_steps_));
  }
  return plan.workspace_size();
}

void Operator::launch(const tenon_launch& launch, Queue& queue) const {
  if (recipe_.needs_workspace && launch.workspace_bytes < workspace_size(launch)) {
    throw hal::Failure(TENON_INVALID_ARGUMENT, "the workspace is smaller than was asked for");
  }
  Plan plan(launch, &queue);
  recipe_.plan(plan);
}

}  // namespace tenon::gpu
