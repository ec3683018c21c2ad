// Memory that the host fills as it records commands: the kernels' arguments, which outgrow push
// constants, and the bytes of small writes. Kernels see theirs as a uniform buffer.
#pragma once

#include "memory.hpp"

namespace tenon::vulkan {

struct Slot {
  VkDescriptorSet set;
  VkBuffer buffer;
  std::uint32_t offset;
  std::byte* data;
};

// A device's blocks of that memory, which are kept until it closes. Any thread may use it.
class ArgumentPool {
 public:
  static constexpr std::uint32_t block_bytes = 16 << 10;

  ArgumentPool(Context& context, Heap& heap);

  VkPipelineLayout layout() const { return layout_.get(); }

 private:
  friend class Arguments;

  struct Chunk {
    std::unique_ptr<tenon_buffer> buffer;
    Owned<VkDescriptorPool> descriptors;
  };

  Slot take_block();
  void give_back(const std::vector<Slot>& blocks) noexcept;
  void grow();

  Context& context_;
  Heap& heap_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
  std::mutex mutex_;
  std::vector<Chunk> chunks_;
  std::vector<Slot> free_;  // with room for every block
};

// The slots of one batch or one graph.
class Arguments {
 public:
  explicit Arguments(ArgumentPool& pool) : pool_(pool) {}
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;
  ~Arguments() { clear(); }

  // Up to a block.
  Slot take(std::size_t bytes);
  // Once no command reads them.
  void clear() noexcept;

 private:
  ArgumentPool& pool_;
  std::vector<Slot> blocks_;
  std::size_t used_ = 0;  // of the last
};

}  // namespace tenon::vulkan
