#include "steps.hpp"

#include <utility>

#include "shaders.hpp"

namespace tenon::vulkan {
namespace {

template <typename Command>
bool needs_barrier(const Command& command) {
  return !TENON_HAS_FIELD(Command, &command, flags) ||
         (command.flags & TENON_COMMAND_INDEPENDENT) == 0;
}

class Lister final : public gpu::Queue {
 public:
  Lister(std::uint32_t most_groups, Arguments& arguments, std::vector<Step>& steps, bool barrier)
      : most_groups_(most_groups), arguments_(arguments), steps_(steps), barrier_(barrier) {}

  // The slot's layout is that of ENTRY in dialect.glsl.
  void run(const gpu::Kernel& kernel, std::uint32_t groups, std::span<tenon_buffer* const> buffers,
           std::span<const std::byte> parameters) override {
    std::uint64_t head[1 + gpu::max_buffers];
    const std::size_t head_bytes = 8 * (1 + buffers.size());
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      head[1 + i] = buffers[i] == nullptr ? 0 : buffers[i]->address;
    }
    for (std::uint64_t first = 0; first < groups; first += most_groups_) {
      const Slot slot = arguments_.take(head_bytes + parameters.size());
      head[0] = first;
      std::memcpy(slot.data, head, head_bytes);
      std::memcpy(slot.data + head_bytes, parameters.data(), parameters.size());
      steps_.push_back(
          {.after_barrier = std::exchange(barrier_, false),
           .pipeline = static_cast<const Shader&>(kernel).pipeline.get(),
           .groups = std::min(groups - static_cast<std::uint32_t>(first), most_groups_),
           .arguments = slot});
    }
    barrier_ = true;
  }

  bool gemm(const gpu::Gemm&) override { return false; }

 private:
  std::uint32_t most_groups_;
  Arguments& arguments_;
  std::vector<Step>& steps_;
  bool barrier_;
};

}  // namespace

void list_steps(const Adapter& adapter, const tenon_kernel& kernel, const tenon_launch& launch,
                Arguments& arguments, std::vector<Step>& steps) {
  const std::size_t before = steps.size();
  Lister lister(adapter.properties.limits.maxComputeWorkGroupCount[0], arguments, steps,
                needs_barrier(launch));
  kernel.planned.launch(launch, lister);
  // Later commands rely on its barrier, even if it has no work.
  if (steps.size() == before) steps.push_back({.after_barrier = needs_barrier(launch)});
}

void list_steps(const tenon_copy& copy, Arguments& arguments, std::vector<Step>& steps) {
  Step step{.after_barrier = needs_barrier(copy),
            .target = copy.target->handle,
            .region = {copy.source_offset, copy.target_offset, copy.bytes}};
  if (copy.source != nullptr) {
    step.source = copy.source->handle;
  } else if (copy.bytes % 4 == 0 && copy.target_offset % 4 == 0) {
    step.words = copy.data;
  } else {
    const Slot slot = arguments.take(copy.bytes);
    std::memcpy(slot.data, copy.data, copy.bytes);
    step.source = slot.buffer;
    step.region.srcOffset = slot.offset;
  }
  steps.push_back(step);
}

CommandBuffer::CommandBuffer(Context& context, VkPipelineLayout layout, Kind chosen)
    : kind(chosen), context_(context), layout_(layout) {
  const Functions& vk = context.vk;
  const Adapter& adapter = context.adapter;
  pool_ =
      context.make(vk.CreateCommandPool, vk.DestroyCommandPool,
                   {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                    .queueFamilyIndex = kind == Kind::transfer ? context.transfer_queue()->family
                                                               : adapter.compute_family},
                   "vkCreateCommandPool");
  const VkCommandBufferAllocateInfo request{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = pool_.get(),
                                            .level = kind == Kind::graph
                                                         ? VK_COMMAND_BUFFER_LEVEL_SECONDARY
                                                         : VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                            .commandBufferCount = 1};
  context.check(vk.AllocateCommandBuffers(context.device, &request, &handle_),
                "vkAllocateCommandBuffers");
}

void CommandBuffer::begin() {
  context_.check(context_.vk.ResetCommandPool(context_.device, pool_.get(), 0),
                 "vkResetCommandPool");
  const VkCommandBufferInheritanceInfo nothing{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO};
  const VkCommandBufferUsageFlags usage = kind == Kind::graph
                                              ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
                                              : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = usage,
                                      .pInheritanceInfo = kind == Kind::graph ? &nothing : nullptr};
  context_.check(context_.vk.BeginCommandBuffer(handle_, &info), "vkBeginCommandBuffer");
  bound_ = VK_NULL_HANDLE;
}

void CommandBuffer::end() {
  context_.check(context_.vk.EndCommandBuffer(handle_), "vkEndCommandBuffer");
}

void CommandBuffer::barrier(VkPipelineStageFlags from, VkAccessFlags written,
                            VkPipelineStageFlags to, VkAccessFlags used) const {
  const VkMemoryBarrier memory{
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = written, .dstAccessMask = used};
  context_.vk.CmdPipelineBarrier(handle_, from, to, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

void CommandBuffer::barrier() const {
  VkPipelineStageFlags stages = VK_PIPELINE_STAGE_TRANSFER_BIT;
  VkAccessFlags written = VK_ACCESS_TRANSFER_WRITE_BIT, read = VK_ACCESS_TRANSFER_READ_BIT;
  if (kind != Kind::transfer) {
    stages |= VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    written |= VK_ACCESS_SHADER_WRITE_BIT;
    read |= VK_ACCESS_SHADER_READ_BIT;
  }
  barrier(stages, written, stages, written | read);
}

void CommandBuffer::full_barrier() {
  barrier(VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_ACCESS_MEMORY_WRITE_BIT,
          VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT,
          VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT);
  bound_ = VK_NULL_HANDLE;  // it stands around the program's own commands
}

void CommandBuffer::record(std::span<const Step> steps) {
  const Functions& vk = context_.vk;
  for (const Step& step : steps) {
    if (step.after_barrier) barrier();
    if (step.source != VK_NULL_HANDLE) {
      vk.CmdCopyBuffer(handle_, step.source, step.target, 1, &step.region);
    } else if (step.words != nullptr) {
      vk.CmdUpdateBuffer(handle_, step.target, step.region.dstOffset, step.region.size, step.words);
    }
    if (step.pipeline == VK_NULL_HANDLE) continue;
    if (std::exchange(bound_, step.pipeline) != step.pipeline) {
      vk.CmdBindPipeline(handle_, VK_PIPELINE_BIND_POINT_COMPUTE, step.pipeline);
    }
    vk.CmdBindDescriptorSets(handle_, VK_PIPELINE_BIND_POINT_COMPUTE, layout_, 0, 1,
                             &step.arguments.set, 1, &step.arguments.offset);
    vk.CmdDispatch(handle_, step.groups, 1, 1);
  }
}

void CommandBuffer::execute(const CommandBuffer& graph) {
  barrier();
  context_.vk.CmdExecuteCommands(handle_, 1, &graph.handle_);
  bound_ = VK_NULL_HANDLE;
}

}  // namespace tenon::vulkan
