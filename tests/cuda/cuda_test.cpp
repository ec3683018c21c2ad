// What the conformance run cannot see of the cuda plugin's use of the driver.
#include <thread>

#include "fixture.hpp"
#include "tenon/hal/gc.h"
#include "tenon/hal/interop.h"
#include "tenon/hal/profiler.h"

namespace tenon::conform {
namespace {

// Uses each table that makes something in the driver.
void use_everything() {
  Device device;
  const auto gc = device.table<tenon_gc_table>(TENON_GC_TABLE, TENON_GC_VERSION);
  const auto profiler =
      device.table<tenon_profiler_table>(TENON_PROFILER_TABLE, TENON_PROFILER_VERSION);
  require_ok(profiler.start(device.handle(), null_terminated({}).data()), "profiler.start");
  Buffer buffer{.bytes = 100};
  void* address = nullptr;
  require_ok(gc.allocate(device.stream(), 100, &buffer.handle, &address), "gc.allocate");
  device.own(buffer);
  tenon_copy copy = copy_of(buffer, 0, device.pinned(Bytes(100)), 0, 100);
  copy.correlation = 1;
  queue(device.stream(), copy);
  api.query_event(device.record(device.stream(), TENON_EVENT_TIMED));
  Inputs in(1);
  const Call call = product(in, 0, 0, 0);
  Launch launch(device, call);
  replay(device, launch);
  launch.queue(device.stream());
  launch.download();
}

TEST_F(Cuda, DescribingADeviceAcquiresNone) {
  tenon_device_info info{.size = sizeof info};
  const int retained = stand_in::calls("cuDevicePrimaryCtxRetain");
  require_ok(api.describe_device(1, null_terminated({}).data(), &info), "describe_device");
  EXPECT_EQ(info.generation, 90U);
  EXPECT_EQ(stand_in::calls("cuDevicePrimaryCtxRetain"), retained);
}

TEST_F(Cuda, LeavesTheCallersContextCurrent) {
  const OwnContext own(1);
  use_everything();
  EXPECT_EQ(current_context(), own.handle);
}

TEST_F(Cuda, DoesNotDisturbTheCallersCapture) {
  const OwnContext own(0);
  cuStreamBeginCapture(own.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  std::jthread([] { EXPECT_NO_THROW(use_everything()); }).join();
  CUgraph graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(own.stream, &graph), CUDA_SUCCESS);
  cuGraphDestroy(graph);
}

TEST_F(Cuda, NativeWorkIsOrderedAndProfiledInThePrimaryContext) {
  Device device;
  const auto interop =
      device.table<tenon_interop_table>(TENON_INTEROP_TABLE, TENON_INTEROP_VERSION);
  const auto profiler =
      device.table<tenon_profiler_table>(TENON_PROFILER_TABLE, TENON_PROFILER_VERSION);
  const Buffer first = device.allocate(100);
  const Buffer second = device.allocate(100);
  const auto pointer = [&](const Buffer& buffer) {
    return reinterpret_cast<CUdeviceptr>(interop.native_memory(buffer.handle));
  };
  require_ok(profiler.start(device.handle(), null_terminated({}).data()), "profiler.start");
  queue_copy(device.stream(), first, device.pinned(pattern(100, 1)));
  tenon_native_stream native{.size = sizeof native};
  require_ok(interop.begin_native(device.stream(), 42, &native), "begin_native");
  EXPECT_EQ(current_context(), native.context);
  cuMemcpyAsync(pointer(second), pointer(first), 100, static_cast<CUstream>(native.queue));
  require_ok(interop.end_native(device.stream()), "end_native");
  EXPECT_EQ(device.read(second), pattern(100, 1));
  EXPECT_EQ(native.context, OwnContext(0).handle);

  std::uint64_t seen = 0;
  std::uint64_t dropped = 0;
  const auto sink = [](void* user, const tenon_profile_record* record) {
    *static_cast<std::uint64_t*>(user) += record->correlation;
  };
  require_ok(profiler.collect(device.handle(), sink, &seen, &dropped), "profiler.collect");
  EXPECT_EQ(seen, 42U);
}

TEST_F(Cuda, TheAdoptedDefaultStreamIsGivenOutAsAQueue) {
  Device device;
  const auto interop =
      device.table<tenon_interop_table>(TENON_INTEROP_TABLE, TENON_INTEROP_VERSION);
  const Buffer middle = device.allocate(100);
  const Buffer result = device.pinned(Bytes(100));
  const auto pointer = [&](const Buffer& buffer) {
    return reinterpret_cast<CUdeviceptr>(interop.native_memory(buffer.handle));
  };
  tenon_stream* stream = nullptr;
  require_ok(interop.adopt_stream(device.handle(), nullptr, &stream), "adopt_stream");
  queue_copy(stream, middle, device.pinned(pattern(100, 1)));
  tenon_native_stream native{.size = sizeof native};
  require_ok(interop.begin_native(stream, 0, &native), "begin_native");
  EXPECT_EQ(native.queue, CU_STREAM_LEGACY);
  cuMemcpyAsync(pointer(result), pointer(middle), 100, static_cast<CUstream>(native.queue));
  require_ok(interop.end_native(stream), "end_native");
  drain(stream);
  EXPECT_EQ(contents(result), pattern(100, 1));
  api.destroy_stream(stream);
}

TEST_F(Cuda, WhatGoesWithAStreamOrAGraphIsFreedWithNoWaitForTheDevice) {
  for (const char* pools : {"0", "1"}) {
    setenv("STAND_IN_POOLS", pools, 1);
    Device device;
    const Call call = product(in, 0, 0, 0);
    Launch launch(device, call);
    const auto come_and_go = [&] {
      tenon_stream* stream = device.create_stream();
      launch.queue(stream);
      for (const std::int32_t kind : {TENON_MEMORY_PINNED, TENON_MEMORY_DEVICE}) {
        tenon_buffer* buffer = nullptr;
        void* address = nullptr;
        require_ok(api.allocate(device.handle(), kind, 4000, &buffer, &address), "allocate");
        api.deallocate(device.handle(), buffer);
      }
      finish(stream);
      device.destroy(stream);
    };
    const int waits = stand_in::whole_device_waits();
    come_and_go();
    const int blocks = stand_in::calls("cuMemHostAlloc") + stand_in::calls("cuMemAlloc_v2");
    for (int i = 0; i < 3; ++i) come_and_go();
    EXPECT_EQ(stand_in::calls("cuMemHostAlloc") + stand_in::calls("cuMemAlloc_v2"), blocks);
    replay(device, launch);
    EXPECT_EQ(stand_in::whole_device_waits(), waits) << "pools: " << pools;
  }
}

TEST_F(Cuda, RefusesToAdoptWhatBelongsElsewhere) {
  const Device device;
  const auto interop =
      device.table<tenon_interop_table>(TENON_INTEROP_TABLE, TENON_INTEROP_VERSION);
  const OwnContext other(1);
  CUdeviceptr memory = 0;
  cuMemAlloc(&memory, 100);
  const auto expect_refusal = [](tenon_status status, const char* reason) {
    EXPECT_EQ(status, TENON_INVALID_ARGUMENT);
    EXPECT_THAT(take_explanation().text, HasSubstr(reason));
  };
  tenon_device* adopted = nullptr;
  tenon_stream* stream = nullptr;
  tenon_buffer* buffer = nullptr;
  std::uint32_t index = 0;
  void* address = nullptr;
  expect_refusal(interop.adopt_device(other.handle, nullptr, &index, &adopted), "another device");
  expect_refusal(interop.adopt_device(nullptr, nullptr, &index, &adopted), "null");
  expect_refusal(interop.adopt_stream(device.handle(), other.stream, &stream), "another context");
  expect_refusal(interop.adopt_stream(device.handle(), CU_STREAM_PER_THREAD, &stream),
                 "per-thread");
  expect_refusal(interop.adopt_buffer(device.handle(), reinterpret_cast<void*>(memory), 100,
                                      &buffer, &address),
                 "another device");
  expect_refusal(interop.adopt_buffer(device.handle(), &index, 4, &buffer, &address),
                 "not allocated through CUDA");
  cuMemFree(memory);

  const OwnContext same(0);
  void* combined = nullptr;
  cuMemHostAlloc(&combined, 100, CU_MEMHOSTALLOC_WRITECOMBINED);
  expect_refusal(interop.adopt_buffer(device.handle(), combined, 100, &buffer, &address),
                 "cannot reach");
  cuMemFreeHost(combined);
}

TEST_F(Cuda, TrimsAReleaseThatWasOnlyPolled) {
  Device device;
  const auto gc = device.table<tenon_gc_table>(TENON_GC_TABLE, TENON_GC_VERSION);
  tenon_buffer* buffer = nullptr;
  void* address = nullptr;
  require_ok(gc.allocate(device.stream(), 1 << 20, &buffer, &address), "gc.allocate");
  require_ok(gc.release(device.stream(), buffer), "gc.release");
  tenon_event* released = device.record(device.stream());
  while (api.query_event(released) == TENON_BUSY) std::this_thread::yield();
  require_ok(gc.trim(device.handle()), "gc.trim");
  std::uint64_t reserved = 1;
  require_ok(gc.usage(device.handle(), &reserved), "gc.usage");
  EXPECT_EQ(reserved, 0U);
}

TEST_F(Cuda, ReusesEvents) {
  Device device;
  const int before = stand_in::calls("cuEventCreate");
  for (int i = 0; i < 100; ++i) finish(device.stream());
  EXPECT_EQ(stand_in::calls("cuEventCreate") - before, 1);
}

TEST_F(Cuda, AKernelHoldsNothingInTheDriver) {
  Device device;
  const tenon_operand_type type{sizeof type, TENON_F32, 1, TENON_LAYOUT_CONTIGUOUS};
  const tenon_operand_type* const types[]{&type, &type};
  const tenon_signature signature{sizeof signature, 1, "copy", 2, 0, types};
  device.prepare(signature);
  stand_in::fail_creation(1);
  tenon_kernel* kernel = nullptr;
  std::uint32_t flags = 0;
  require_ok(device.kernels().prepare(device.handle(), &signature, &kernel, &flags), "prepare");
  device.kernels().release(kernel);
  EXPECT_EQ(stand_in::fail_creation(0), 1);
}

TEST_F(Cuda, RunsOnATuringCardAndOnOneThatNvrtcDoesNotKnow) {
  for (const int capability : {75, 137}) {
    stand_in::set_compute_capability(capability);
    Device device;
    const Call call{"copy", {in.floats({5}), in.out({5})}};
    Launch launch(device, call);
    launch.upload();
    launch.queue(device.stream());
    EXPECT_EQ(launch.download().operands[1].values(), call.operands[0].values());
  }
}

TEST_F(Cuda, WhatOthersHaveTakenIsNotFree) {
  const Device device;
  const OwnContext other(0);
  CUdeviceptr hog = 0;
  std::uint64_t before = 0, after = 0;
  require_ok(api.free_memory(device.handle(), &before), "free_memory");
  cuMemAlloc(&hog, 1 << 30);
  require_ok(api.free_memory(device.handle(), &after), "free_memory");
  cuMemFree(hog);
  EXPECT_EQ(before - after, 1U << 30);
}

// An hour from its anchor, a time in the driver's float would move in steps of 250 us.
TEST_F(Cuda, TimesKeepTheirPrecisionInALongRun) {
  using namespace std::chrono_literals;
  stand_in::hold_time(true);
  Device device;
  const auto profiler =
      device.table<tenon_profiler_table>(TENON_PROFILER_TABLE, TENON_PROFILER_VERSION);
  require_ok(profiler.start(device.handle(), null_terminated({}).data()), "profiler.start");
  tenon_copy copy = copy_of(device.allocate(8), 0, device.pinned(Bytes(8)), 0, 8);
  for (const std::chrono::nanoseconds pause : {3'600'000'000'000ns, 1'100ns, 700ns}) {
    stand_in::skip_time(pause);
    ++copy.correlation;
    queue(device.stream(), copy);
    finish(device.stream());
  }
  std::vector<std::int64_t> starts;
  std::uint64_t dropped = 0;
  const auto sink = [](void* user, const tenon_profile_record* record) {
    static_cast<decltype(starts)*>(user)->push_back(record->start);
  };
  require_ok(profiler.collect(device.handle(), sink, &starts, &dropped), "profiler.collect");
  stand_in::hold_time(false);
  EXPECT_THAT(starts, ElementsAre(3'600'000'000'000, 3'600'000'001'100, 3'600'000'001'800));
}

// The stand-in ends the process if anything is left when the context is released.
TEST_F(Cuda, LeaksNothingWhicheverCreationFails) {
  int errors = 0;
  for (int nth = 1; stand_in::fail_creation(nth) == 0; ++nth) {
    const std::string error = tenon::testing::thrown_by(use_everything);
    if (error != "nothing was thrown") {
      EXPECT_THAT(error, HasSubstr("TENON_OUT_OF_MEMORY")) << "creation " << nth;
      ++errors;
    }
    ASSERT_EQ(stand_in::live_contexts(), 0) << "creation " << nth;
  }
  stand_in::fail_creation(0);
  EXPECT_GT(errors, 15);
}

}  // namespace
}  // namespace tenon::conform
