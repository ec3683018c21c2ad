// Both sides of the row vulkan_launch. The peer borrows the plugin's code to open the device and to
// allocate; what is timed is plain Vulkan, with a kernel of its own.
#include <array>

#include "memory.hpp"
#include "spirv.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

constexpr std::size_t floats = 16;
constexpr std::int64_t batch_size = 64;

void launch(benchmark::State& state, bool uploads) {
  const Stream stream = open_device("vulkan:0").create_stream();
  const std::vector<float> values = random_floats(floats, 1);
  const Tensor a = upload(stream, values, {floats});
  const Tensor b = upload(stream, random_floats(floats, 2), {floats});
  const Tensor out = empty(stream, {floats});
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count; ++i) {
      if (uploads) upload_bytes(stream, std::as_bytes(std::span(values)), a);
      ops::add(stream, a, b, out);
    }
    stream.synchronize();
  });
}
BENCHMARK_CAPTURE(launch, alone, false)->UseRealTime();
BENCHMARK_CAPTURE(launch, with_upload, true)->UseRealTime();

// The least that any program can do for the same sum: a thread for each element, and no strides.
constexpr const char* least_kernel = R"(
  #extension GL_EXT_buffer_reference : require
  layout(local_size_x = 16) in;
  layout(buffer_reference) buffer Floats { float at[]; };
  layout(push_constant) uniform Arguments { Floats a, b, sum; };
  void main() {
    const uint i = gl_GlobalInvocationID.x;
    sum.at[i] = a.at[i] + b.at[i];
  })";

class Plain {
 public:
  Plain() {
    using vulkan::check;
    const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof addresses_};
    layout_ = context_.make(vk_.CreatePipelineLayout, vk_.DestroyPipelineLayout,
                            {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                             .pushConstantRangeCount = 1,
                             .pPushConstantRanges = &range},
                            "layout");
    const std::vector<std::uint32_t> words = vulkan::to_spirv({"add", least_kernel}, "");
    const auto module = context_.make(vk_.CreateShaderModule, vk_.DestroyShaderModule,
                                      {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                       .codeSize = 4 * words.size(),
                                       .pCode = words.data()},
                                      "module");
    const VkComputePipelineCreateInfo request{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module.get(),
                  .pName = "main"},
        .layout = layout_.get()};
    VkPipeline pipeline = VK_NULL_HANDLE;
    check(vk_.CreateComputePipelines(context_.device, VK_NULL_HANDLE, 1, &request, nullptr,
                                     &pipeline),
          "pipeline");
    pipeline_ = {pipeline, {context_.device, vk_.DestroyPipeline}};

    pool_ = context_.make(vk_.CreateCommandPool, vk_.DestroyCommandPool,
                          {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                           .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                           .queueFamilyIndex = queue_.family},
                          "pool");
    const VkCommandBufferAllocateInfo buffers{
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool_.get(),
        .commandBufferCount = static_cast<std::uint32_t>(commands_.size())};
    check(vk_.AllocateCommandBuffers(context_.device, &buffers, commands_.data()), "buffers");
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      buffers_[i] = heap_.allocate(vulkan::Purpose::device, sizeof(float) * floats);
      addresses_[i] = buffers_[i]->address;
    }
  }

  // It sets the arguments for each launch, as a function that is given tensors must.
  void run(bool uploads) {
    for (std::int64_t done = 0; done < launch_count; done += batch_size) {
      VkCommandBuffer commands = commands_.at(done / batch_size);
      const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
      vk_.BeginCommandBuffer(commands, &begin);
      vk_.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline_.get());
      for (std::int64_t i = done; i < std::min(done + batch_size, launch_count); ++i) {
        if (uploads || i == 0) upload(commands, 0);
        if (i == 0) upload(commands, 1);
        barrier(commands);
        push_(commands, layout_.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof addresses_,
              addresses_.data());
        vk_.CmdDispatch(commands, 1, 1, 1);
      }
      vk_.EndCommandBuffer(commands);
      const VkSubmitInfo submit{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                .commandBufferCount = 1,
                                .pCommandBuffers = &commands};
      vulkan::check(vk_.QueueSubmit(queue_.handle, 1, &submit, VK_NULL_HANDLE), "submit");
    }
    vulkan::check(vk_.DeviceWaitIdle(context_.device), "wait");
  }

 private:
  template <typename Function>
  Function find(const char* name) const {
    return reinterpret_cast<Function>(vulkan::instance().GetDeviceProcAddr(context_.device, name));
  }

  void barrier(VkCommandBuffer commands) const {
    constexpr VkPipelineStageFlags stages =
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    constexpr VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    const VkMemoryBarrier memory{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                 .srcAccessMask = writes,
                                 .dstAccessMask = writes | VK_ACCESS_SHADER_READ_BIT};
    vk_.CmdPipelineBarrier(commands, stages, stages, 0, 1, &memory, 0, nullptr, 0, nullptr);
  }

  void upload(VkCommandBuffer commands, std::size_t buffer) const {
    barrier(commands);
    vk_.CmdUpdateBuffer(commands, buffers_.at(buffer)->handle, 0, sizeof(float) * floats,
                        values_.data());
  }

  vulkan::Context context_{vulkan::all_adapters().front()};
  const vulkan::Functions& vk_ = context_.vk;
  vulkan::Queue& queue_ = context_.compute_queue();
  PFN_vkCmdPushConstants push_ = find<PFN_vkCmdPushConstants>("vkCmdPushConstants");
  vulkan::Heap heap_{context_};
  std::array<std::unique_ptr<tenon_buffer>, 3> buffers_;
  std::array<std::uint64_t, 3> addresses_{};
  std::vector<float> values_ = random_floats(floats, 1);
  vulkan::Owned<VkPipelineLayout> layout_;
  vulkan::Owned<VkPipeline> pipeline_;
  vulkan::Owned<VkCommandPool> pool_;
  std::vector<VkCommandBuffer> commands_ =
      std::vector<VkCommandBuffer>(launch_count / batch_size + 1);
};

void plain_launch(benchmark::State& state, bool uploads) {
  Plain plain;
  time_calls(state, launch_count, [&] { plain.run(uploads); });
}
BENCHMARK_CAPTURE(plain_launch, alone, false)->UseRealTime();
BENCHMARK_CAPTURE(plain_launch, with_upload, true)->UseRealTime();

}  // namespace
}  // namespace tenon::bench
