// How the cuda plugin multiplies through cuBLASLt, and without it.
#include <thread>

#include "fixture.hpp"

namespace tenon::conform {
namespace {

TEST_F(Cuda, AsksCublasForTheRightProduct) {
  Device device;
  for (int form = 0; form < 8; ++form) {
    for (const Placement placement : {Placement::contiguous, Placement::padded}) {
      const Call call = product(in, form & 1, form >> 1 & 1, form >> 2);
      Launch launch(device, call, {placement});
      launch.upload();
      launch.queue(device.stream());
      EXPECT_EQ(wrong_in(call, launch.download()), "") << describe(call);
      EXPECT_EQ(wrong_in(call, replay(device, launch)), "") << "a graph of " << describe(call);
    }
  }
}

TEST_F(Cuda, A16BitProductIsRoundedOnceWhateverIsAddedToIt) {
  Device device;
  Inputs narrow(1, Precision::bf16);
  for (const int accumulate : {0, 1}) {
    Call call = product(narrow, 0, 1, accumulate);
    call.operands[2] = narrow.floats({61});
    Launch launch(device, call);
    launch.upload();
    launch.queue(device.stream());
    EXPECT_EQ(wrong_in(call, launch.download()), "") << describe(call);
    EXPECT_THAT(stand_in::take_launches(),
                ::testing::Not(::testing::Contains("tenon_product_tiles")));
  }
}

// The driver knows of no fault here, so it goes on running what was queued.
TEST_F(Cuda, AFailedProductLosesTheDeviceAndItsStreamsEndIdle) {
  Device device;
  const Call call = product(in, 0, 0, 0);
  const Launch launch(device, call);
  const Buffer source = device.pinned(pattern(100, 1));
  const Buffer middle = device.allocate(100);
  const Buffer result = device.pinned(Bytes(100));
  tenon_stream* other = device.create_stream();
  stand_in::set_cublas(Cublas::fails);
  EXPECT_EQ(device.kernels().launch(device.stream(), launch.kernel().handle, &launch.descriptor()),
            TENON_DEVICE_LOST);
  EXPECT_THAT(take_explanation().text, HasSubstr("cublasLtMatmul"));

  queue_copy(other, middle, source);
  queue_copy(other, result, middle);
  device.destroy(other);
  EXPECT_EQ(contents(result), pattern(100, 1));
  drain(device.stream());
}

TEST_F(Cuda, DeclinesAGraphWhoseProductFails) {
  Device device;
  const Call call = product(in, 0, 0, 0);
  Launch launch(device, call);
  stand_in::set_cublas(Cublas::fails);
  EXPECT_THAT(tenon::testing::thrown_by([&] { replay(device, launch); }),
              HasSubstr("TENON_UNSUPPORTED"));
}

// As a device in a static variable is, if it was opened before cuBLASLt was first needed.
TEST_F(Cuda, ADeviceMayBeClosedAfterCublasHasEnded) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto multiply_and_exit = [&] {
    static auto* const device = new Device;
    // On a new thread, since this one's thread-local variables are gone by then.
    std::atexit([] { std::jthread([] { delete device; }).join(); });
    const Call call = product(in, 0, 0, 0);
    const Launch launch(*device, call);
    launch.queue(device->stream());
    finish(device->stream());
    std::exit(0);
  };
  EXPECT_EXIT(multiply_and_exit(), ::testing::ExitedWithCode(0), "");
}

TEST_F(Cuda, MultipliesWithItsOwnKernelIfCublasCannotStartOrDeclines) {
  for (const Cublas behaviour : {Cublas::cannot_start, Cublas::declines}) {
    stand_in::set_cublas(behaviour);
    Device device;
    const Call call = product(in, 0, 0, 1);
    Launch launch(device, call);
    launch.upload();
    launch.queue(device.stream());
    EXPECT_EQ(wrong_in(call, launch.download()), "");
    EXPECT_THAT(stand_in::take_launches(), ElementsAre("tenon_product_tiles"));
  }
}

TEST_F(Cuda, AsksTheHeuristicsOnceForEachProduct) {
  Device device;
  const Call call = product(in, 0, 1, 0);
  const Launch launch(device, call);
  const int before = stand_in::calls("cublasLtMatmulAlgoGetHeuristic");
  for (int i = 0; i < 3; ++i) launch.queue(device.stream());
  finish(device.stream());
  EXPECT_EQ(stand_in::calls("cublasLtMatmulAlgoGetHeuristic") - before, 1);
}

// How many products cuBLASLt is given, for a kernel that is prepared now.
int products_by_cublas(Device& device, const Call& call) {
  const int before = stand_in::calls("cublasLtMatmul");
  const Launch launch(device, call);
  launch.queue(device.stream());
  finish(device.stream());
  return stand_in::calls("cublasLtMatmul") - before;
}

TEST_F(Cuda, ALackOfMemoryForCublasIsAnErrorThatPasses) {
  const Call call = product(in, 0, 0, 0);
  Device device;
  stand_in::set_cublas(Cublas::cannot_start);
  EXPECT_EQ(products_by_cublas(device, product(in, 1, 0, 0)), 0);  // this loads the kernels

  const OwnContext own(0);
  std::size_t free = 0;
  std::size_t total = 0;
  CUdeviceptr hog = 0;
  cuMemGetInfo(&free, &total);
  cuMemAlloc(&hog, free - (16 << 20));
  const auto error = [&] {
    return tenon::testing::thrown_by([&] { products_by_cublas(device, call); });
  };
  EXPECT_THAT(error(), AllOf(HasSubstr("TENON_OUT_OF_MEMORY"), HasSubstr("nearly full")));
  cuMemFree(hog);

  stand_in::set_cublas(Cublas::works);
  stand_in::fail_creation(1);
  EXPECT_THAT(error(), AllOf(HasSubstr("TENON_OUT_OF_MEMORY"), HasSubstr("cublasLtCreate")));
  EXPECT_EQ(products_by_cublas(device, call), 1);
}

}  // namespace
}  // namespace tenon::conform
