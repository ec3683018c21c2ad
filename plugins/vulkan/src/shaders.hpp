// The kernels' pipelines.
#pragma once

#include <span>

#include "context.hpp"

namespace tenon::vulkan {

struct Shader final : gpu::Kernel {
  Owned<VkPipeline> pipeline;
};

// The cache on disk keeps SPIR-V. Drivers have caches of their own for what they make of that.
class Shaders final : public gpu::Compiler {
 public:
  Shaders(Context& context, VkPipelineLayout layout, gpu::DiskCache cache);

  std::optional<gpu::Library> library() override { return std::nullopt; }

 private:
  Compiled compile(const gpu::Source& source) override;
  std::unique_ptr<gpu::Kernel> load(const gpu::Source& source, const std::string& binary) override;
  std::unique_ptr<Shader> build(std::span<const std::uint32_t> words) const;

  Context& context_;
  VkPipelineLayout layout_;
};

}  // namespace tenon::vulkan
