// The stand-in driver notices the faults that the other tests rely on it to notice.
#include "fixture.hpp"

namespace tenon::conform {
namespace {

// The status of a check of one operator, with that change to its kernel.
int conformance_with(const std::string& change, const std::string& check) {
  return tenon::testing::run(
             {"STAND_IN_BREAK=" + change, "LD_LIBRARY_PATH=" + stand_in_folder.string(),
              tenon::testing::build_dir() / "bin/tenon-conform", plugin, "--options", "cache=off",
              "--small", "--one-form", "--filter", "Operator." + check})
      .status;
}

TEST(CudaKernels, OneThatLacksABarrierOrHasAWrongIndexFails) {
  EXPECT_EQ(conformance_with("", "ctc_loss_of_uniform_probabilities"), 0);
  EXPECT_EQ(conformance_with("BARRIER();\n  return SCRATCH=>return SCRATCH",
                             "ctc_loss_of_uniform_probabilities"),
            1);
  EXPECT_EQ(conformance_with("BARRIER();\n  SCRATCH(THREAD)=>SCRATCH(THREAD)",
                             "ctc_loss_of_uniform_probabilities"),
            1);
  EXPECT_EQ(conformance_with("", "rope"), 0);
  EXPECT_EQ(conformance_with("token >= p.tokens=>token > p.tokens", "rope"), 1);
  EXPECT_EQ(conformance_with("first + i < end) store=>first + i <= end) store", "rope"), 1);
}

TEST(CudaStandInDeathTest, EndsTheProcessWhenARuleIsBroken) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  CUdeviceptr memory = 0;
  CUevent event = nullptr;
  cuInit(0);
  EXPECT_DEATH(cuMemAlloc(&memory, 1), "no context is current");
  const OwnContext own(0);
  cuEventCreate(&event, 0);
  cuEventDestroy(event);
  EXPECT_DEATH(cuEventRecord(event, own.stream), "is destroyed");
  EXPECT_DEATH((cuMemAlloc(&memory, 8), cuMemcpyAsync(memory + 4, memory, 5, own.stream)),
               "past its allocation");
  EXPECT_DEATH((cuMemAlloc(&memory, 8), cuDevicePrimaryCtxRelease(0)), "has leaked");
  EXPECT_DEATH(
      (cuStreamBeginCapture(own.stream, CU_STREAM_CAPTURE_MODE_GLOBAL), cuMemAlloc(&memory, 8)),
      "not allowed during a capture");
}

}  // namespace
}  // namespace tenon::conform
