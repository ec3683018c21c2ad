// What the conformance run cannot see of the cuda plugin. This program is linked to the stand-in
// driver, and plays the part of an application with CUDA code of its own.
#include <thread>

#include "libraries.hpp"
#include "reference/reference.hpp"
#include "stand_in/stand_in.hpp"
#include "support/support.hpp"
#include "tenon/hal/gc.h"
#include "tenon/hal/graph.h"
#include "tenon/hal/interop.h"
#include "tenon/hal/profiler.h"
#include "tool/inputs.hpp"
#include "tool/launch.hpp"
#include "tool/settings.hpp"

namespace tenon::conform {
namespace {

using stand_in::Cublas;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const std::string plugin = tenon::testing::build_dir() / "lib/tenon/plugins/libtenon_cuda.so";
const std::filesystem::path stand_in_folder = tenon::testing::build_dir() / "tests/stand_in";

std::string why_unusable(std::vector<std::string> words) {
  words.insert(words.end(), {tenon::testing::build_dir() / "bin/tenon-conform", plugin});
  const auto outcome = tenon::testing::run(words);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("count_devices returned TENON_UNSUPPORTED"));
  return outcome.err;
}

TEST(CudaDriver, AnUnusableOneIsExplained) {
  const std::string path = "LD_LIBRARY_PATH=" + stand_in_folder.string();
  EXPECT_THAT(why_unusable({path, "STAND_IN_VERSION=11040"}), HasSubstr("supports CUDA 11.4"));
  EXPECT_THAT(why_unusable({path, "STAND_IN_DEVICES=0"}), HasSubstr("CUDA_ERROR_NO_DEVICE"));
  // A file that cannot be loaded hides a real driver, if this machine has one.
  const tenon::testing::TempDir dir;
  tenon::testing::write_file(dir / "libcuda.so.1", "");
  EXPECT_THAT(why_unusable({"LD_LIBRARY_PATH=" + dir.path().string()}),
              HasSubstr("no NVIDIA driver: " + dir / "libcuda.so.1"));
}

const std::string major = std::to_string(CUDA_VERSION / 1000);

TEST(CudaDriver, WithoutNvrtcItSaysHowToInstallThat) {
  const tenon::testing::TempDir dir;
  tenon::testing::write_file(dir / ("libnvrtc.so." + major), "");
  EXPECT_THAT(
      why_unusable({"LD_LIBRARY_PATH=" + dir.path().string() + ":" + stand_in_folder.string()}),
      AllOf(HasSubstr("libnvrtc.so"), HasSubstr("pip install 'nvidia-cuda-nvrtc")));
}

std::string devices_with(const std::string& library_path) {
  return tenon::testing::run({"LD_LIBRARY_PATH=" + library_path,
                              tenon::testing::build_dir() / "bin/tenon", "devices"})
      .out;
}

TEST(CudaDriver, TheListOfDevicesSaysWhatWasFound) {
  const std::string folder = stand_in_folder;
  EXPECT_THAT(devices_with(folder), HasSubstr("(NVRTC), cuBLASLt " + major + ".0.0"));
  EXPECT_THAT(devices_with(folder + "/without_cublas:" + folder),
              HasSubstr("(NVRTC), no cuBLASLt"));
}

TEST(CudaLibraries, AreFoundInTheWheelsOfAVirtualEnvironment) {
  const tenon::testing::TempDir dir;
  const auto folder = dir.path() / "my [venv]/lib/python3.12/site-packages/nvidia/cu13/lib";
  std::filesystem::create_directories(folder);
  std::filesystem::copy_file(stand_in_folder / "libnvrtc.so", folder / ("libother.so." + major));
  EXPECT_THAT(tenon::testing::thrown_by([] { cuda::open_library("other", "package"); }),
              HasSubstr("pip install 'package"));
  setenv("VIRTUAL_ENV", (dir / "my [venv]").c_str(), 1);
  EXPECT_EQ(cuda::open_library("other", "package").path.parent_path(), canonical(folder));
}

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

TEST(CudaDriver, ALackOfMemoryAtItsStartPasses) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto load_twice = [] {
    settings.plugin = plugin;
    stand_in::fail_creation(1);
    std::cerr << tenon::testing::thrown_by(load_plugin);
    load_plugin();
    std::exit(0);
  };
  EXPECT_EXIT(load_twice(), ::testing::ExitedWithCode(0), "TENON_OUT_OF_MEMORY.*cuInit");
}

// The application's own context, current on this thread.
class OwnContext {
 public:
  explicit OwnContext(CUdevice device) : device_(device) {
    cuDevicePrimaryCtxRetain(&handle, device);
    cuCtxPushCurrent(handle);
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  }
  OwnContext(const OwnContext&) = delete;
  OwnContext& operator=(const OwnContext&) = delete;
  ~OwnContext() {
    cuStreamDestroy(stream);
    cuCtxPopCurrent(nullptr);
    cuDevicePrimaryCtxRelease(device_);
  }

  CUcontext handle = nullptr;
  CUstream stream = nullptr;

 private:
  CUdevice device_;
};

CUcontext current_context() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  return context;
}

// Large enough to go to the library.
Call product(Inputs& in, int transpose_a, int transpose_b, int accumulate) {
  return {"matmul",
          {in.floats(transpose_a != 0 ? Shape{2, 65, 67} : Shape{2, 67, 65}),
           in.floats(transpose_b != 0 ? Shape{2, 61, 65} : Shape{2, 65, 61}), Array(),
           in.floats({2, 67, 61})},
          {transpose_a, transpose_b, accumulate}};
}

std::string wrong_in(const Call& call, const Outcome& outcome) {
  return mismatch(call, 3, outcome.operands[3], reference(call).outputs[3]);
}

// Launches a graph of one kernel, and gives what it computed.
Outcome replay(Device& device, Launch& launch) {
  const auto graphs = device.table<tenon_graph_table>(TENON_GRAPH_TABLE, TENON_GRAPH_VERSION);
  const std::vector<std::uint32_t> values(launch.descriptor().operand_count, TENON_NO_VALUE);
  const tenon_graph_command command{sizeof command,       0,       launch.kernel().handle,
                                    &launch.descriptor(), nullptr, values.data()};
  const tenon_graph_command* commands = &command;
  const tenon_graph_description description{sizeof description, 0, 1, 0, &commands};
  tenon_graph* built = nullptr;
  require_ok(graphs.build(device.handle(), &description, &built), "graph.build");
  const std::shared_ptr<tenon_graph> graph(built, [&](tenon_graph* done) {
    drain(device.stream());
    graphs.release(done);
  });
  launch.upload();
  require_ok(graphs.launch(device.stream(), graph.get(), 0), "graph.launch");
  return launch.download();
}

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

class Cuda : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    settings.plugin = plugin;
    load_plugin();
  }

  void TearDown() override {
    EXPECT_EQ(stand_in::live_contexts(), 0);
    EXPECT_EQ(current_context(), nullptr);
    stand_in::set_cublas(Cublas::works);
    stand_in::set_compute_capability(90);
    stand_in::take_launches();
  }

  Inputs in{1};
};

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

// The rules that the tests above rely on are enforced.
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
