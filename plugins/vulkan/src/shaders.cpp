#include "shaders.hpp"

#include "spirv.hpp"

namespace tenon::vulkan {
namespace {

// What dialect.glsl is told of the device.
std::string defines_for(const Adapter& adapter) {
  return "#define SUBGROUP " + std::to_string(adapter.subgroup_size) +
         "\n#define KEEPS_SPECIAL_F32 " + std::to_string(+adapter.keeps_special_f32) +
         "\n#define KEEPS_SPECIAL_F64 " + std::to_string(+adapter.keeps_special_f64) + '\n';
}

}  // namespace

Shaders::Shaders(Context& context, VkPipelineLayout layout, gpu::DiskCache cache)
    : Compiler(std::move(cache), compiler_identity() + defines_for(context.adapter),
               context.adapter.abilities),
      context_(context),
      layout_(layout) {}

std::unique_ptr<Shader> Shaders::build(std::span<const std::uint32_t> words) const {
  const Functions& vk = context_.vk;
  const auto module = context_.make(vk.CreateShaderModule, vk.DestroyShaderModule,
                                    {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = words.size_bytes(),
                                     .pCode = words.data()},
                                    "vkCreateShaderModule");
  const VkComputePipelineCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .flags = context_.adapter.subgroup_size != 0
                             ? +VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT
                             : 0U,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main"},
      .layout = layout_};
  auto shader = std::make_unique<Shader>();
  VkPipeline pipeline = VK_NULL_HANDLE;
  context_.check(
      vk.CreateComputePipelines(context_.device, VK_NULL_HANDLE, 1, &request, nullptr, &pipeline),
      "vkCreateComputePipelines");
  shader->pipeline = {pipeline, {context_.device, vk.DestroyPipeline}};
  return shader;
}

Shaders::Compiled Shaders::compile(const gpu::Source& source) {
  const std::vector<std::uint32_t> words = to_spirv(source, defines_for(context_.adapter));
  return {build(words), {reinterpret_cast<const char*>(words.data()), 4 * words.size()}};
}

std::unique_ptr<gpu::Kernel> Shaders::load(const gpu::Source&, const std::string& binary) {
  std::vector<std::uint32_t> words(binary.size() / 4);
  std::memcpy(words.data(), binary.data(), 4 * words.size());
  return build(words);
}

}  // namespace tenon::vulkan
