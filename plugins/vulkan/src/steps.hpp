// Commands as dispatches and copies, and the command buffers that those are recorded into. All that
// can fail happens as the steps are listed, so a command is recorded whole or not at all.
#pragma once

#include <span>

#include "arguments.hpp"
#include "gpu_kernels/operator.hpp"

struct tenon_kernel {
  tenon::gpu::Operator planned;
};

namespace tenon::vulkan {

struct Step {
  bool after_barrier;
  VkPipeline pipeline = VK_NULL_HANDLE;  // null for a copy
  std::uint32_t groups = 0;
  Slot arguments{};
  VkBuffer source = VK_NULL_HANDLE;
  const void* words = nullptr;  // in place of `source`; they last for the ABI's call only
  VkBuffer target = VK_NULL_HANDLE;
  VkBufferCopy region{};
};

// These append a command's steps, and put its bytes into `arguments`.
void list_steps(const Adapter& adapter, const tenon_kernel& kernel, const tenon_launch& launch,
                Arguments& arguments, std::vector<Step>& steps);
void list_steps(const tenon_copy& copy, Arguments& arguments, std::vector<Step>& steps);

// A command buffer with a pool of its own, so that any thread may record into it.
class CommandBuffer {
 public:
  enum class Kind : std::uint8_t { compute, transfer, graph };

  CommandBuffer(Context& context, VkPipelineLayout layout, Kind chosen);

  VkCommandBuffer handle() const { return handle_; }
  // Forgets what was recorded, none of which is pending.
  void begin();
  void end();

  void record(std::span<const Step> steps);
  void execute(const CommandBuffer& graph);
  // Orders all before it with all after it, whatever their stages, and with the host's reads.
  void full_barrier();

  const Kind kind;

 private:
  void barrier(VkPipelineStageFlags from, VkAccessFlags written, VkPipelineStageFlags to,
               VkAccessFlags used) const;
  void barrier() const;

  Context& context_;
  VkPipelineLayout layout_;
  Owned<VkCommandPool> pool_;
  VkCommandBuffer handle_ = VK_NULL_HANDLE;
  VkPipeline bound_ = VK_NULL_HANDLE;
};

}  // namespace tenon::vulkan
