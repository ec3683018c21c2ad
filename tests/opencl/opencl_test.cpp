// What tenon-conform cannot see of the opencl plugin.
#include <CL/cl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <future>
#include <thread>

#include "strict_driver.hpp"
#include "support/support.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/native.hpp"
#include "tenon/ops.hpp"
#include "tenon/runtime.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::string program(const std::string& name) { return build_dir() / "bin" / name; }

bool has_device(const std::string& name) { return std::ranges::count(list_devices(), name) > 0; }

class OpenCl : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_device("opencl:0")) GTEST_SKIP() << "there is no OpenCL device here";
  }
  void TearDown() override {
    shutdown();
    set_log_sink({});
    configure("TENON_GC", "");
    strict_driver::reset();
    EXPECT_THAT(strict_driver::take_breaches(), IsEmpty());
  }
};

class ProgramCache : public OpenCl {
 protected:
  // Opens the device anew, checks one kernel's result, and gives the warnings.
  static std::vector<std::string> run_kernel(const std::string& cache) {
    std::vector<std::string> warnings;
    set_log_sink([&](LogLevel level, std::string_view line) {
      if (level >= LogLevel::warning) warnings.emplace_back(line);
    });
    {
      const Stream stream = open_device("opencl:0,cache=" + cache).create_stream();
      EXPECT_THAT(to_vector<float>(stream, full(stream, {3}, 7)), ElementsAre(7, 7, 7));
      EXPECT_EQ(stream.device().statistic(Statistic::host_fallbacks), 0);
    }
    shutdown();
    set_log_sink({});
    return warnings;
  }

  std::vector<fs::path> entries() const { return {fs::directory_iterator(dir_.path()), {}}; }

  // An entry is replaced by renaming, which gives its name another inode.
  static ino_t inode_of(const fs::path& path) {
    struct stat facts{};
    EXPECT_EQ(stat(path.c_str(), &facts), 0);
    return facts.st_ino;
  }

  TempDir dir_;
};

TEST_F(ProgramCache, BuildsOnlyWhatIsUsedAndOnlyOnce) {
  EXPECT_THAT(run_kernel(dir_.path()), IsEmpty());
  ASSERT_EQ(entries().size(), 1);
  const ino_t written = inode_of(entries()[0]);
  EXPECT_THAT(run_kernel(dir_.path()), IsEmpty());
  ASSERT_EQ(entries().size(), 1);
  EXPECT_EQ(inode_of(entries()[0]), written);
}

TEST_F(ProgramCache, KeepsDevicesApart) {
  run_kernel(dir_.path());
  strict_driver::pretend(CL_DEVICE_SINGLE_FP_CONFIG, 0);
  EXPECT_THAT(run_kernel(dir_.path()), IsEmpty());
  EXPECT_EQ(entries().size(), 2);
}

TEST_F(ProgramCache, WorksWithoutAFolder) {
  write_file(dir_ / "file", "");
  EXPECT_THAT(run_kernel(dir_ / "file/below"), ElementsAre(HasSubstr("cannot write")));
  EXPECT_THAT(run_kernel("off"), IsEmpty());
  EXPECT_FALSE(fs::exists("off"));
}

TEST_F(OpenCl, RefusesBadOptionsAndIndices) {
  EXPECT_THAT(thrown_by([] { open_device("opencl:0,clblast=maybe"); }), HasSubstr("on or off"));
  EXPECT_THAT(thrown_by([] { open_device("opencl:0,speed=9"); }), HasSubstr("cache clblast"));
  EXPECT_THAT(thrown_by([] { open_device("opencl:999"); }), HasSubstr("999"));
}

TEST_F(OpenCl, ThreadsAndStreamsKeepToTheSpecification) {
  const Device device = open_device("opencl:0");
  const Stream first = device.create_stream();
  const Tensor ones = full(first, {300}, 1);
  const int waits_before = strict_driver::checked_waits;
  std::vector<std::jthread> threads;
  for (const int start : {0, 1000, 2000}) {
    threads.emplace_back([&, start] {
      const std::array streams{device.create_stream(), device.create_stream()};
      Tensor sum = full(streams[0], {300}, start);
      for (int i = 0; i < 100; ++i) sum = ops::add(streams[i % 2], sum, ones);
      EXPECT_THAT(to_vector<float>(streams[0], sum), Each(start + 100));
    });
  }
  threads.clear();
  EXPECT_GT(strict_driver::checked_waits, waits_before);
}

TEST_F(OpenCl, WithoutDoublesOnlyTheirCastsFallBack) {
  strict_driver::hide_f64 = true;
  const Device device = open_device("opencl:0");
  const Stream stream = device.create_stream();
  const Tensor x = upload(stream, std::vector<float>{-2.5F, 3e10F, NAN}, {3});
  EXPECT_THAT(to_vector<std::int32_t>(stream, x), ElementsAre(-2, INT32_MAX, 0));
  EXPECT_THAT(to_vector<double>(stream, full(stream, {2}, 0.1, DType::f64)), Each(0.1));
  EXPECT_EQ(device.statistic(Statistic::host_fallbacks), 0);
  EXPECT_EQ(to_vector<double>(stream, x)[0], -2.5);
  EXPECT_EQ(device.statistic(Statistic::host_fallbacks), 1);
}

TEST_F(OpenCl, KeepsToTheLargestAllocation) {
  constexpr std::int64_t largest = 64 << 20;
  strict_driver::pretend(CL_DEVICE_MAX_MEM_ALLOC_SIZE, largest);
  const Stream stream = open_device("opencl:0").create_stream();
  EXPECT_THAT(thrown_by([&] { empty(stream, {largest + 1}, DType::u8); }),
              HasSubstr("largest allocation is 64 MiB"));
  EXPECT_NO_THROW(empty(stream, {largest}, DType::u8));
}

TEST_F(OpenCl, AFailedLaunchHarmsNothingUnlessPartOfItWasQueued) {
  const Stream stream = open_device("opencl:0").create_stream();
  const Tensor x = full(stream, {100'000}, 1);  // long enough to be summed in two passes
  strict_driver::no_memory_for_kernels = true;
  EXPECT_THAT(thrown_by([&] { ops::sum(stream, x, 0); }), HasSubstr("ALLOCATION_FAILURE"));
  strict_driver::no_memory_for_kernels = false;
  strict_driver::kernels_until_failure = 0;  // the core tries again
  EXPECT_THAT(to_vector<float>(stream, ops::sum(stream, x, 0)), ElementsAre(100'000));
  strict_driver::kernels_until_failure = 1;
  EXPECT_THAT(thrown_by([&] { ops::sum(stream, x, 0); }), HasSubstr("middle of an operator"));
}

TEST_F(OpenCl, DeclinesKernelsThatTheDeviceHasNoRoomFor) {
  for (const auto& [key, limit] :
       {std::pair{CL_DEVICE_MAX_WORK_ITEM_SIZES, 64}, std::pair{CL_DEVICE_LOCAL_MEM_SIZE, 16},
        std::pair{CL_DEVICE_MAX_PARAMETER_SIZE, 256}}) {
    strict_driver::pretend(key, limit);
    const Stream stream = open_device("opencl:0").create_stream();
    const Tensor x = upload(stream, std::vector<float>{1, 2, 3}, {3});
    EXPECT_THAT(to_vector<float>(stream, ops::sum(stream, x, 0)), ElementsAre(6));
    EXPECT_EQ(stream.device().statistic(Statistic::host_fallbacks), 1) << "limit " << limit;
    shutdown();
    strict_driver::reset();
  }
}

TEST_F(OpenCl, ALackOfResourcesForANewObjectDoesNotLoseTheDevice) {
  const Device device = open_device("opencl:0");
  strict_driver::refusals = 2;
  EXPECT_THAT(thrown_by([&] { device.create_stream(); }), HasSubstr("CL_OUT_OF_RESOURCES"));
  strict_driver::refusals = 1;
  EXPECT_NO_THROW(empty_pinned(device, {1 << 20}, DType::u8));  // the core tries again
  EXPECT_EQ(strict_driver::refusals, 0);
  const Stream stream = device.create_stream();
  EXPECT_THAT(to_vector<float>(stream, full(stream, {1}, 7)), ElementsAre(7));
}

TEST_F(OpenCl, OnAGpuAnAllocationThatFailsLateIsTriedAgain) {
  strict_driver::pretend(CL_DEVICE_TYPE, CL_DEVICE_TYPE_GPU);
  const Stream stream = open_device("opencl:0").create_stream();
  const int migrations_before = strict_driver::migrations;
  strict_driver::fail_migration_later = true;
  const Tensor x = full(stream, {3}, 7);
  EXPECT_EQ(strict_driver::migrations, migrations_before + 2);
  EXPECT_THAT(to_vector<float>(stream, x), Each(7));
}

TEST_F(OpenCl, OnAGpuAllocationInAStreamsOrderNeverWaits) {
  strict_driver::pretend(CL_DEVICE_TYPE, CL_DEVICE_TYPE_GPU);
  configure("TENON_GC", "plugin");
  const Stream stream = open_device("opencl:0").create_stream();
  const int migrations_before = strict_driver::migrations;
  const int waits_before = strict_driver::host_waits;
  const Tensor x = full(stream, {3}, 7);
  EXPECT_EQ(strict_driver::migrations, migrations_before + 1);
  EXPECT_EQ(strict_driver::host_waits, waits_before);
  EXPECT_THAT(to_vector<float>(stream, x), Each(7));
}

TEST_F(OpenCl, PollingSeesAFaultWithoutWaiting) {
  const Stream stream = open_device("opencl:0").create_stream();
  const Tensor x = full(stream, {3}, 7);
  strict_driver::faulty = true;
  const int waits_before = strict_driver::host_waits;
  EXPECT_THAT(thrown_by([&] { stream.record().done(); }), HasSubstr("ended with error -5"));
  EXPECT_EQ(strict_driver::host_waits, waits_before);
}

TEST_F(OpenCl, AnEventThatTheProgramPollsHasBeenFlushed) {
  const Stream stream = open_device("opencl:0").create_stream();
  const Tensor copied = clone(stream, full(stream, {4}, 1));
  const Event event = stream.record();
  strict_driver::events_are_awaited = true;
  while (!event.done()) std::this_thread::yield();
  strict_driver::events_are_awaited = false;
  EXPECT_THAT(strict_driver::take_breaches(), IsEmpty());
}

// A context and queue of the program's own, on the device that Tenon calls opencl:0.
class Adoption : public OpenCl {
 protected:
  void SetUp() override {
    OpenCl::SetUp();
    if (IsSkipped()) return;
    open_device("opencl:0").create_stream().submit("peek", {}, {}, [&](const NativeHandles& peek) {
      id_ = static_cast<cl_device_id>(peek.device());
    });
    context_ = clCreateContext(nullptr, 1, &id_, nullptr, nullptr, nullptr);
    queue_ = clCreateCommandQueue(context_, id_, 0, nullptr);
  }
  void TearDown() override {
    OpenCl::TearDown();
    if (IsSkipped()) return;
    for (cl_mem memory : buffers_) EXPECT_EQ(clReleaseMemObject(memory), CL_SUCCESS);
    EXPECT_EQ(clReleaseCommandQueue(queue_), CL_SUCCESS);
    EXPECT_EQ(clReleaseContext(context_), CL_SUCCESS);
  }

  Stream adopted() const { return adopt_stream(adopt_device("opencl", context_, id_), queue_); }

  std::string error_of_adopting(const Stream& stream, cl_mem_flags flags, std::int64_t count) {
    buffers_.push_back(clCreateBuffer(context_, flags, 16, nullptr, nullptr));
    return thrown_by([&] { adopt_tensor(stream, buffers_.back(), {count}, DType::f32); });
  }

  cl_device_id id_ = nullptr;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  std::vector<cl_mem> buffers_;
};

TEST_F(Adoption, RefusesWhatItCannotOrder) {
  const Stream ours = open_device("opencl:0").create_stream();
  EXPECT_THAT(thrown_by([&] { adopt_stream(ours.device(), queue_); }),
              HasSubstr("another context"));
  EXPECT_THAT(error_of_adopting(ours, CL_MEM_READ_WRITE, 4), HasSubstr("another context"));
  if (cl_command_queue unordered =
          clCreateCommandQueue(context_, id_, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, nullptr)) {
    EXPECT_THAT(thrown_by([&] { adopt_stream(adopted().device(), unordered); }),
                HasSubstr("out of order"));
    clReleaseCommandQueue(unordered);
  }
}

TEST_F(Adoption, RefusesABufferThatKernelsCannotUseInFull) {
  const Stream stream = adopted();
  EXPECT_THAT(error_of_adopting(stream, CL_MEM_READ_WRITE, 5), HasSubstr("has 16 bytes"));
  EXPECT_THAT(error_of_adopting(stream, CL_MEM_READ_ONLY, 4), HasSubstr("CL_MEM_READ_WRITE"));
  EXPECT_THAT(error_of_adopting(stream, CL_MEM_WRITE_ONLY, 4), HasSubstr("CL_MEM_READ_WRITE"));
  EXPECT_EQ(error_of_adopting(stream, 0, 4), "nothing was thrown");
}

TEST_F(Adoption, ASubBufferOverlapsItsParent) {
  const Stream stream = adopted();
  constexpr std::int64_t count = 1 << 16, shift = 1 << 10;
  cl_mem parent = clCreateBuffer(context_, 0, 4 * (count + shift), nullptr, nullptr);
  const cl_buffer_region region{4 * shift, 4 * count};
  buffers_ = {clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr), parent};
  const Tensor early = adopt_tensor(stream, parent, {count}, DType::f32);
  const Tensor late = adopt_tensor(stream, buffers_[0], {count}, DType::f32);
  fill(stream, early, 1);
  ops::add(stream, early, early, late);
  EXPECT_EQ(to_vector<float>(stream, late), std::vector<float>(count, 2));
}

TEST_F(Adoption, ASaveHoldsWhatTheProgramHasQueuedDirectly) {
  const Stream stream = adopted();
  float value = 1;
  buffers_.push_back(clCreateBuffer(context_, CL_MEM_COPY_HOST_PTR, sizeof value, &value, nullptr));
  const Tensor weight = adopt_tensor(stream, buffers_.back(), {1}, DType::f32);
  stream.synchronize();

  for (const Stream& saver : {stream, stream.device().create_stream()}) {
    ++value;
    cl_event gate = clCreateUserEvent(context_, nullptr);
    ASSERT_EQ(clEnqueueWriteBuffer(queue_, buffers_.back(), CL_FALSE, 0, sizeof value, &value, 1,
                                   &gate, nullptr),
              CL_SUCCESS);
    if (saver != stream) saver.wait(stream.record());
    const TempDir dir;
    const auto waits = [&] { return stream.device().statistic(Statistic::host_waits); };
    const std::uint64_t waits_before = waits();
    auto saving = std::async(std::launch::async,
                             [&] { save(saver, dir / "w.safetensors", {{"w", weight}}); });
    while (waits() == waits_before &&
           saving.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      std::this_thread::yield();
    }
    clSetUserEventStatus(gate, CL_COMPLETE);
    clReleaseEvent(gate);
    saving.get();
    stream.synchronize();
    EXPECT_THAT(to_vector<float>(stream, load(stream, dir / "w.safetensors").at("w")),
                ElementsAre(value));
  }
}

TEST_F(Adoption, AnAllocationDoesNotAskAboutEachPendingRelease) {
  configure("TENON_GC", "plugin");
  const Stream stream = adopted();
  cl_event gate = clCreateUserEvent(context_, nullptr);
  ASSERT_EQ(clEnqueueBarrierWithWaitList(queue_, 1, &gate, nullptr), CL_SUCCESS);
  constexpr int count = 300;
  const int before = strict_driver::event_queries;
  for (int i = 0; i < count; ++i) full(stream, {4}, 1);
  EXPECT_LT(strict_driver::event_queries - before, 10 * count);
  clSetUserEventStatus(gate, CL_COMPLETE);
  clReleaseEvent(gate);
}

TEST_F(Adoption, AThreadWaitsOutsideTheDriver) {
  const Stream stream = adopted();
  cl_event gate = clCreateUserEvent(context_, nullptr);
  ASSERT_EQ(clEnqueueBarrierWithWaitList(queue_, 1, &gate, nullptr), CL_SUCCESS);
  const int callbacks = strict_driver::callbacks, waits = strict_driver::host_waits;
  const Event event = stream.record();
  const std::jthread waiter([&] { event.wait(); });
  while (strict_driver::callbacks == callbacks && strict_driver::host_waits == waits) {
    std::this_thread::yield();
  }
  EXPECT_EQ(strict_driver::host_waits, waits);
  clSetUserEventStatus(gate, CL_COMPLETE);
  clReleaseEvent(gate);
}

TEST_F(Adoption, ALostDeviceLeavesNothingRunningOnTheQueue) {
  const Stream stream = adopted();
  const Tensor x = full(stream, {100'000}, 1);
  strict_driver::kernels_until_failure = 1;
  EXPECT_THAT(thrown_by([&] { ops::sum(stream, x, 0); }), HasSubstr("middle of an operator"));
  shutdown();
  EXPECT_FALSE(strict_driver::may_be_running(queue_));
}

TEST_F(Adoption, AfterALossElsewhereOnlyTenonsOwnCommandsAreAwaited) {
  const Stream stream = adopted();
  const Stream other = stream.device().create_stream();
  const Tensor x = full(stream, {100'000}, 1);
  const Event filled = stream.record();
  strict_driver::kernels_until_failure = 1;
  EXPECT_THAT(thrown_by([&] { ops::sum(other, x, 0); }), HasSubstr("middle of an operator"));
  shutdown();
  EXPECT_FALSE(strict_driver::may_be_running(queue_));
  EXPECT_FALSE(strict_driver::was_drained(queue_));
}

// The operators' ways that only large shapes take.

Tensor random(const Stream& stream, const Shape& shape, int seed, DType dtype = DType::f32) {
  Tensor tensor = empty(stream, shape, dtype);
  ops::fill_uniform(stream, ops::random_state(stream, seed), tensor, 0, 1);
  return tensor;
}

void expect_as_on_cpu(const std::string& name, const std::function<Tensor(const Stream&)>& work) {
  const Stream cpu = open_device("cpu:0").create_stream();
  const Stream stream = open_device(name).create_stream();
  const std::vector<float> expected = to_vector<float>(cpu, work(cpu));
  const std::vector<float> actual = to_vector<float>(stream, work(stream));
  ASSERT_EQ(actual.size(), expected.size());
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    wrong += std::abs(actual[i] - expected[i]) <= 1e-4 * expected[i] ? 0 : 1;
  }
  EXPECT_EQ(wrong, 0) << name;
  EXPECT_EQ(stream.device().statistic(Statistic::host_fallbacks), 0);
}

TEST_F(OpenCl, MultipliesLargeMatricesWithClblastAndWithout) {
  for (const std::string name : {"opencl:0", "opencl:0,clblast=off"}) {
    expect_as_on_cpu(name, [](const Stream& stream) {
      // Gaps in `a` and `out`, and 16-bit weights: each goes through the workspace.
      const Tensor a = random(stream, {70, 180}, 1).slice(1, 0, 180, 2);
      const Tensor out = empty(stream, {70, 130}).slice(1, 1, 130, 2);
      ops::linear(stream, a, random(stream, {65, 90}, 2, DType::bf16), random(stream, {65}, 3),
                  out);
      ops::matmul_add(stream, a, random(stream, {65, 90}, 4).transpose(0, 1), out);
      return out;
    });
  }
}

TEST_F(OpenCl, ItsOwnKernelTakesOverForGoodIfClblastCannotBuild) {
  strict_driver::cannot_build_clblast = true;
  const int builds_before = strict_driver::clblast_builds;
  std::vector<std::string> warnings;
  set_log_sink([&](LogLevel level, std::string_view line) {
    if (level >= LogLevel::warning) warnings.emplace_back(line);
  });
  expect_as_on_cpu("opencl:0", [](const Stream& stream) {
    const Tensor a = random(stream, {2, 70, 90}, 1, DType::bf16);
    const Tensor b = random(stream, {2, 90, 65}, 2);
    Tensor out = ops::matmul(stream, a, b, random(stream, {65}, 3), empty(stream, {2, 70, 65}));
    ops::matmul_add(stream, a, b, out);
    return out;
  });
  set_log_sink({});
  EXPECT_EQ(strict_driver::clblast_builds, builds_before + 1);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("CLBlast failed with error")));
}

TEST_F(OpenCl, ItsOwnKernelTakesOverAProductThatClblastHasNoMemoryFor) {
  const Stream stream = open_device("opencl:0").create_stream();
  const Tensor a = full(stream, {2, 70, 90}, 1);
  const Tensor b = full(stream, {2, 90, 65}, 2);
  // At this size CLBlast queues one kernel for each matrix.
  strict_driver::kernels_until_failure = 1;
  std::vector<std::string> lines;
  set_log_sink([&](LogLevel, std::string_view line) { lines.emplace_back(line); });
  const Tensor out = ops::matmul(stream, a, b);
  set_log_sink({});
  EXPECT_THAT(lines, ElementsAre(HasSubstr("computes this matrix product")));
  EXPECT_THAT(to_vector<float>(stream, out), Each(180));
  strict_driver::kernels_until_failure = 0;
  ops::matmul_add(stream, a, b, out);
  EXPECT_THAT(to_vector<float>(stream, out), Each(360));
  // Starting again would add one of the matrices twice.
  strict_driver::kernels_until_failure = 1;
  EXPECT_THAT(thrown_by([&] { ops::matmul_add(stream, a, b, out); }),
              HasSubstr("middle of an operator, CLBlastSgemm"));
}

TEST_F(OpenCl, ClblastComesBackAfterManyRefusalsForResources) {
  const Stream stream = open_device("opencl:0").create_stream();
  const Tensor a = full(stream, {2, 70, 90}, 1);
  const Tensor b = full(stream, {2, 90, 65}, 2);
  const int before = strict_driver::clblast_kernels;
  strict_driver::clblast_refusals = 5;
  int products = 0;
  for (; strict_driver::clblast_kernels == before && products < 100; ++products) {
    EXPECT_THAT(to_vector<float>(stream, ops::matmul(stream, a, b)), Each(180));
  }
  EXPECT_EQ(products, 32);
}

TEST_F(OpenCl, ConvolvesInSeveralPieces) {
  expect_as_on_cpu("opencl:0", [](const Stream& stream) {
    return ops::conv1d(stream, random(stream, {3, 3000, 16}, 1), random(stream, {4, 64, 8}, 2),
                       random(stream, {4}, 3), 1, 5, 2);
  });
}

// Whole programs.

class Examples : public OpenCl {
 protected:
  void SetUp() override {
    if (!fs::exists(program("tenon-relay"))) GTEST_SKIP() << "the examples are not built";
    OpenCl::SetUp();
  }
};

TEST_F(Examples, WithNoPlatformThePluginSaysWhyAndOthersWork) {
  const TempDir nothing;
  const std::string no_drivers = "OCL_ICD_VENDORS=" + nothing.path().string();
  const Outcome outcome = run({no_drivers, program("tenon-relay"), "cpu", "opencl"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "cpu:0: 2 4 6\n");
  EXPECT_THAT(outcome.err, HasSubstr("no OpenCL platform"));
}

TEST_F(Examples, ATensorPassesThroughThreeVendors) {
  if (!has_device("npusim:0")) GTEST_SKIP() << "npusim is not built";
  const Outcome outcome =
      run({"TENON_FALLBACK=error", program("tenon-relay"), "cpu", "opencl", "npusim", "opencl"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "cpu:0: 2 4 6\nopencl:0: 4 8 12\nnpusim:0: 8 16 24\nopencl:0: 16 32 48\n");
}

TEST_F(Examples, APlainProgramMixesItsKernelWithOperators) {
  const Outcome outcome = run({"TENON_FALLBACK=error", program("tenon-adopt-opencl")});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "result: 3 21 91 273\n");
}

TEST_F(Examples, ThePlainProgramsKernelIsTimedLikeAnOperator) {
  if (!fs::exists(program("tenon-prof"))) GTEST_SKIP() << "the profiler is not built";
  const TempDir dir;
  const Outcome recorded = run(
      {program("tenon-prof"), "record", "-o", dir / "trace", "--", program("tenon-adopt-opencl")});
  ASSERT_EQ(recorded.status, 0) << recorded.err;
  std::string report = run({program("tenon-prof"), "report", dir / "trace", "--json"}).out;
  std::erase_if(report, [](char c) { return c == ' ' || c == '\n' || c == '"'; });
  EXPECT_THAT(report, HasSubstr("timing:plugin"));
  EXPECT_THAT(report, ContainsRegex("name:square,kind:kernel,[^}]*count:2,"));
  EXPECT_THAT(report, ContainsRegex("name:subtract,kind:kernel,[^}]*count:1,"));
  EXPECT_THAT(report, HasSubstr("dropped:0,"));
}

}  // namespace
}  // namespace tenon::testing
