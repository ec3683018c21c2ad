#include "arguments.hpp"

#include "gpu_kernels/operator.hpp"

namespace tenon::vulkan {
namespace {

constexpr std::uint32_t blocks_per_chunk = 64;
// All that a kernel may read from its slot: see ENTRY in dialect.glsl.
constexpr std::uint32_t window_bytes = 16 + 8 * gpu::max_buffers + gpu::max_argument_bytes;

}  // namespace

ArgumentPool::ArgumentPool(Context& context, Heap& heap) : context_(context), heap_(heap) {
  const Functions& vk = context.vk;
  const VkDescriptorSetLayoutBinding binding{
      .descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
      .descriptorCount = 1,
      .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
  set_layout_ = context.make(vk.CreateDescriptorSetLayout, vk.DestroyDescriptorSetLayout,
                             {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                              .bindingCount = 1,
                              .pBindings = &binding},
                             "vkCreateDescriptorSetLayout");
  VkDescriptorSetLayout set_layout = set_layout_.get();
  layout_ = context.make(vk.CreatePipelineLayout, vk.DestroyPipelineLayout,
                         {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                          .setLayoutCount = 1,
                          .pSetLayouts = &set_layout},
                         "vkCreatePipelineLayout");
}

void ArgumentPool::grow() {
  const Functions& vk = context_.vk;
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
  Chunk chunk{heap_.allocate(Purpose::arguments, blocks_per_chunk * block_bytes + window_bytes),
              context_.make(vk.CreateDescriptorPool, vk.DestroyDescriptorPool,
                            {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                             .maxSets = 1,
                             .poolSizeCount = 1,
                             .pPoolSizes = &size},
                            "vkCreateDescriptorPool")};
  VkDescriptorSetLayout set_layout = set_layout_.get();
  const VkDescriptorSetAllocateInfo request{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                            .descriptorPool = chunk.descriptors.get(),
                                            .descriptorSetCount = 1,
                                            .pSetLayouts = &set_layout};
  VkDescriptorSet set = VK_NULL_HANDLE;
  context_.check(vk.AllocateDescriptorSets(context_.device, &request, &set),
                 "vkAllocateDescriptorSets");
  const tenon_buffer& buffer = *chunk.buffer;
  const VkDescriptorBufferInfo window{buffer.handle, 0, window_bytes};
  const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   .dstSet = set,
                                   .descriptorCount = 1,
                                   .descriptorType = size.type,
                                   .pBufferInfo = &window};
  vk.UpdateDescriptorSets(context_.device, 1, &write, 0, nullptr);

  free_.reserve((chunks_.size() + 1) * blocks_per_chunk);
  chunks_.push_back(std::move(chunk));
  for (std::uint32_t at = 0; at < blocks_per_chunk * block_bytes; at += block_bytes) {
    free_.push_back({set, buffer.handle, at, buffer.mapping + at});
  }
}

Slot ArgumentPool::take_block() {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) grow();
  const Slot block = free_.back();
  free_.pop_back();
  return block;
}

void ArgumentPool::give_back(const std::vector<Slot>& blocks) noexcept {
  const std::scoped_lock lock(mutex_);
  free_.insert(free_.end(), blocks.begin(), blocks.end());
}

Slot Arguments::take(std::size_t bytes) {
  if (blocks_.empty() || used_ + bytes > ArgumentPool::block_bytes) {
    if (blocks_.size() == blocks_.capacity()) blocks_.reserve(2 * blocks_.size() + 2);
    blocks_.push_back(pool_.take_block());
    used_ = 0;
  }
  Slot slot = blocks_.back();
  slot.offset += static_cast<std::uint32_t>(used_);
  slot.data += used_;
  const std::size_t alignment = std::max<std::size_t>(
      pool_.context_.adapter.properties.limits.minUniformBufferOffsetAlignment, 16);
  used_ += (bytes + alignment - 1) & ~(alignment - 1);
  return slot;
}

void Arguments::clear() noexcept {
  pool_.give_back(blocks_);
  blocks_.clear();
}

}  // namespace tenon::vulkan
