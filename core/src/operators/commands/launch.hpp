// Handing a prepared kernel to the plugin.
#pragma once

#include <array>
#include <span>

#include "operators/tensor/tensor_state.hpp"
#include "tenon/hal/schema.hpp"

namespace tenon::detail {

// The plugin's answer to one signature. Plans and graphs share it.
struct Kernel {
  const hal::Schema* schema;
  std::vector<std::int64_t> attributes;
  std::string_view name;           // as the program knows it: "add", not "binary"
  tenon_kernel* handle = nullptr;  // null if the plugin declined
  std::uint32_t flags = 0;         // TENON_KERNEL_*
  std::uint32_t read = 0;          // bit i: operand i
  std::uint32_t written = 0;
  bool copies = false;
  // A map, say, is traced under the name of the call that it serves, which says more.
  bool traced_as_call = false;
  hooks::Name trace_name{};
  std::uint64_t identity = 0;  // a hash of its operator and attributes
  std::string refusal;
  std::optional<PluginObject> object;  // releases `handle`
};

// In schema order; null for an absent operand.
using Operands = std::span<const TensorState* const>;

// A tenon_launch and the descriptors that it points to. It has no bad-data record yet.
class LaunchFrame {
 public:
  LaunchFrame(Operands operands, std::span<const tenon_scalar> scalars,
              const TensorState* workspace)
      : launch{.size = sizeof(tenon_launch),
               .operand_count = static_cast<std::uint16_t>(operands.size()),
               .scalar_count = static_cast<std::uint16_t>(scalars.size()),
               .operands = pointers_,
               .scalars = scalars.data()} {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      // Built in place: copying a temporary would read wide what was just written narrow, and
      // stall.
      pointers_[i] = operands[i] == nullptr ? nullptr
                                            : new (&tensors_[i])
                                                  tenon_tensor(operands[i]->descriptor());
    }
    if (workspace != nullptr) {
      launch.workspace = workspace->storage->buffer;
      launch.workspace_offset = workspace->storage->offset;
      launch.workspace_bytes = workspace->storage->bytes;
    }
  }
  LaunchFrame(const LaunchFrame&) = delete;
  LaunchFrame& operator=(const LaunchFrame&) = delete;

  tenon_launch launch;

 private:
  tenon_tensor tensors_[hal::max_operands];
  const tenon_tensor* pointers_[hal::max_operands];
};

class Launch final : public Command {
 public:
  // `check` is null unless the operator checks its data.
  Launch(const std::shared_ptr<Kernel>& kernel, std::string_view call, Operands operands,
         std::span<const tenon_scalar> scalars, const TensorState* workspace,
         const CheckSite* check)
      : kernel_(kernel),
        operands_(operands),
        workspace_(workspace),
        frame_(operands, scalars, workspace) {
    std::size_t count = 0;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (operands[i] == nullptr || operands[i]->count == 0) continue;
      list_[count++] = use_of(*operands[i], reads(i), writes(i));
    }
    if (workspace != nullptr) list_[count++] = use_of(*workspace, false, true);
    name = call;
    trace_name =
        kernel->traced_as_call && hooks::recording() ? hooks::intern(call) : kernel->trace_name;
    copies = kernel->copies;
    uses = {list_, count};
    object = &kernel->object->stamps;
    if (check != nullptr) checks = {check, 1};
  }

  tenon_status issue(const Issue& issue) const override;
  void record(Recorder& recorder) const override;
  hooks::Work describe(Tick newest) const override;
  std::vector<Footprint> footprints() const override;

 private:
  bool reads(std::size_t operand) const { return ((kernel_->read >> operand) & 1U) != 0; }
  bool writes(std::size_t operand) const { return ((kernel_->written >> operand) & 1U) != 0; }

  const std::shared_ptr<Kernel>& kernel_;
  Operands operands_;
  const TensorState* workspace_;
  mutable LaunchFrame frame_;
  Use list_[hal::max_operands + 1];
};

}  // namespace tenon::detail
