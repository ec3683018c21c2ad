// The kernels' text, put to the real NVRTC, which needs no GPU.
#include <set>

#include "calls.hpp"
#include "support/support.hpp"

#ifdef TENON_HAS_CUDA
#include "nvrtc.hpp"
#endif

namespace tenon::gpu::testing {
namespace {

std::vector<Source> sources_of(const std::vector<Call>& calls, bool small = true,
                               const Abilities& abilities = Recorder::modern) {
  Recorder recorder(DiskCache("off"), abilities);
  for (const Call& call : calls) recorder.launch(call, small);
  return recorder.sources;
}

std::vector<Source> every_kernel(tenon_dtype dtype, bool small,
                                 const Abilities& abilities = Recorder::modern) {
  std::vector<Call> calls = bandwidth_calls(dtype);
  std::ranges::copy(other_calls(), std::back_inserter(calls));
  if (abilities.tensor_cores) calls.push_back(masked_attention_backward(dtype));
  return sources_of(calls, small, abilities);
}

TEST(Kernels, TheseCallsUseEveryOne) {
  std::set<std::string> files, used;
  for (const auto& entry : std::filesystem::directory_iterator(tenon::testing::source_dir() /
                                                               "plugins/gpu_kernels/kernels")) {
    if (entry.path().extension() == ".cl") files.insert("tenon_" + entry.path().stem().string());
  }
  for (const Source& source : every_kernel(TENON_BF16, true)) used.insert(source.name);
  EXPECT_EQ(used, files);
}

#ifdef TENON_HAS_CUDA

namespace nvrtc = cuda::nvrtc;
using ::testing::HasSubstr;

class Nvrtc : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      nvrtc::version();
    } catch (const hal::Failure& failure) {
      GTEST_SKIP() << failure.what();
    }
  }

  // Its log has what the assembler says of registers and memory.
  static nvrtc::Image compile(const Source& source, int capability = 90) {
    std::vector<std::string> options = nvrtc::options_for(capability);
    options.insert(options.end(), {"--ptxas-options=-v", "--no-cache"});
    return nvrtc::compile(source, options);
  }
};
using LongNvrtc = Nvrtc;

void expect_wide_and_in_registers(const Source& source, const nvrtc::Image& image) {
  const std::string head = source.name + " with\n" + source.text.substr(0, 300);
  if (source.name == "tenon_attention_tiles") {
    // It uses all registers that it may, and a few words spill. An array in memory would be larger.
    EXPECT_THAT(image.log, ::testing::ContainsRegex(" [0-9]{1,2} bytes stack frame")) << head;
    EXPECT_THAT(image.ptx, HasSubstr("cp.async.cg"));
    return;
  }
  EXPECT_THAT(image.log, HasSubstr(" 0 bytes stack frame, 0 bytes spill stores")) << head;
  if (source.name == "tenon_product_tiles") return;
  EXPECT_THAT(image.ptx, ::testing::ContainsRegex(R"(ld\.global(\.nc)?\.v4\.[ufb]32)")) << head;
}

TEST_F(Nvrtc, BandwidthKernelsHave16ByteLoadsAndNoLocalMemory) {
  for (const Source& source : sources_of(bandwidth_calls(TENON_BF16))) {
    expect_wide_and_in_registers(source, compile(source));
  }
}

TEST_F(Nvrtc, CompilesTheOtherKernels) {
  for (const Source& source : sources_of(other_calls())) {
    EXPECT_TRUE(compile(source).code.starts_with("\177ELF")) << source.name;
  }
}

TEST_F(Nvrtc, AKernelThatMayStartEarlyWaitsBeforeItReads) {
  const Source source = sources_of({bandwidth_calls(TENON_F16).at(0)}).at(0);
  for (const int capability : {90, 120}) {
    const std::string ptx = compile(source, capability).ptx;
    EXPECT_LT(ptx.find("griddepcontrol.wait"), ptx.find("ld.global"));
  }
}

TEST_F(Nvrtc, GivesMachineCodeForTheCardsThatItKnowsAndPtxForLaterOnes) {
  const Source source = sources_of({bandwidth_calls(TENON_F16).at(0)}).at(0);
  EXPECT_TRUE(compile(source, 75).code.starts_with("\177ELF"));
  EXPECT_THAT(compile(source, 75).ptx, HasSubstr("st.global.wb.v4"));
  EXPECT_THAT(compile(source, 990).code, HasSubstr(".entry tenon_map("));
  EXPECT_THAT(tenon::testing::thrown_by([&] { compile(source, 35); }),
              HasSubstr("compute capability 3.5"));
}

TEST_F(LongNvrtc, CompilesEveryKernelFromAT4ToABlackwellAndEveryOpcode) {
  namespace map = hal::operators::map;
  for (const Source& source : sources_of(bandwidth_calls(TENON_F32))) {
    expect_wide_and_in_registers(source, compile(source));
  }
  for (const int capability : {75, 80, 120}) {
    Abilities abilities = Recorder::modern;
    abilities.tensor_cores = capability >= 80;
    for (const Source& source : every_kernel(TENON_F16, false, abilities)) {
      EXPECT_NE(compile(source, capability).code, "");
    }
  }
  for (auto code = static_cast<std::size_t>(map::Op::cast); code < std::size(map::op_facts);
       ++code) {
    for (const tenon_dtype type : {TENON_BOOL, TENON_I32, TENON_I64, TENON_F32, TENON_F64}) {
      if (!hal::contains(map::op_facts[code].types, type)) continue;
      const Operand x{type, {9}};
      const std::vector<Operand> inputs(map::op_facts[code].sources, x);
      const Call call = one_node(static_cast<map::Op>(code), inputs, x, type);
      EXPECT_NE(compile(sources_of({call}).at(0)).code, "");
    }
  }
}

#endif

}  // namespace
}  // namespace tenon::gpu::testing
