#include "spirv.hpp"

#include <algorithm>
#include <shaderc/shaderc.hpp>

#include "glsl_files.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::vulkan {
namespace {

class Includer final : public shaderc::CompileOptions::IncluderInterface {
  shaderc_include_result* GetInclude(const char* name, shaderc_include_type, const char*,
                                     std::size_t) override {
    const auto& [own_name, text] = *std::ranges::find(glsl_files, name, &EmbeddedFile::name);
    return new shaderc_include_result{own_name.data(), own_name.size(), text.data(), text.size()};
  }
  void ReleaseInclude(shaderc_include_result* result) override { delete result; }
};

// A driver may regroup, fuse or cancel arithmetic on floats that is not decorated as NoContraction.
// GLSL's `precise` does not reach into functions, so each instruction is decorated here.
void forbid_regrouping(std::vector<std::uint32_t>& words) {
  // From the SPIR-V specification.
  constexpr std::size_t header_words = 5;
  constexpr std::uint32_t decorate = 71, no_contraction = 42;
  constexpr std::uint32_t arithmetic[]{129, 131, 133, 136};  // OpFAdd, OpFSub, OpFMul and OpFDiv
  std::vector<std::uint32_t> decorations;
  std::size_t first_decoration = 0;
  for (std::size_t at = header_words; at < words.size(); at += words[at] >> 16) {
    const std::uint32_t opcode = words[at] & 0xffffU;
    if (opcode == decorate && first_decoration == 0) first_decoration = at;
    if (std::ranges::count(arithmetic, opcode) != 0) {
      decorations.insert(decorations.end(), {3U << 16 | decorate, words[at + 2], no_contraction});
    }
  }
  words.insert(words.begin() + static_cast<std::ptrdiff_t>(first_decoration), decorations.begin(),
               decorations.end());
}

}  // namespace

std::string compiler_identity() {
  unsigned version = 0, revision = 0;
  shaderc_get_spv_version(&version, &revision);
  std::string all = "shaderc " + std::to_string(version) + '.' + std::to_string(revision);
  for (const EmbeddedFile& file : glsl_files) all += gpu::digest(file.text);
  return all;
}

std::vector<std::uint32_t> to_spirv(const gpu::Source& source, const std::string& defines) {
  // Never destroyed: the last one takes glslang's tables with it, which are slow to make.
  static const auto* const compiler = new shaderc::Compiler;
  shaderc::CompileOptions options;
  options.SetTargetEnvironment(shaderc_target_env_vulkan, shaderc_env_version_vulkan_1_2);
  options.SetIncluder(std::make_unique<Includer>());
  const shaderc::SpvCompilationResult result =
      compiler->CompileGlslToSpv("#version 460\n" + defines + source.text, shaderc_compute_shader,
                                 source.name.c_str(), options);
  if (result.GetCompilationStatus() != shaderc_compilation_status_success) {
    hal::decline("shaderc cannot compile " + source.name + ": " + result.GetErrorMessage());
  }
  std::vector<std::uint32_t> words(result.begin(), result.end());
  forbid_regrouping(words);
  return words;
}

}  // namespace tenon::vulkan
