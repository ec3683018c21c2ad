// Both sides of the cuda_* rows. The peers are plain calls of the driver.
#include <algorithm>
#include <array>
#include <memory>

#include "driver.hpp"
#include "tenon/graph.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

constexpr std::int64_t floats = 16;
constexpr std::int64_t graph_nodes = 1000;
constexpr std::int64_t copied_floats = 64 << 20;

// Tenon's side

Stream cuda_stream() { return open_device("cuda:0").create_stream(); }

struct Sum {
  void queue() const { ops::add(stream, a, b, out); }

  const Stream stream = cuda_stream();
  const Tensor a = upload(stream, random_floats(floats, 1), {floats});
  const Tensor b = upload(stream, random_floats(floats, 2), {floats});
  const Tensor out = empty(stream, {floats});
};

void launch(benchmark::State& state) {
  const Sum sum;
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count; ++i) sum.queue();
    sum.stream.synchronize();
  });
}
BENCHMARK(launch)->UseRealTime();

void replay(benchmark::State& state) {
  const Sum sum;
  const Graph graph = capture(sum.stream, [&] {
    for (std::int64_t i = 0; i < graph_nodes; ++i) sum.queue();
  });
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count / graph_nodes; ++i) graph.replay();
    sum.stream.synchronize();
  });
}
BENCHMARK(replay)->UseRealTime();

void copy(benchmark::State& state) {
  const Stream stream = cuda_stream();
  const Tensor source = empty_pinned(stream.device(), {copied_floats});
  std::ranges::copy(random_floats(copied_floats), source.write<float>().begin());
  const Tensor target = empty(stream, {copied_floats});
  time_rate(state, sizeof(float) * copied_floats, [&] {
    tenon::copy(stream, source, target);
    stream.synchronize();
  });
}
BENCHMARK(copy)->Iterations(20)->UseRealTime();

void alloc(benchmark::State& state) {
  const Stream stream = cuda_stream();
  time_replacements(state, [&](std::int64_t bytes) { return empty(stream, {bytes}, DType::u8); });
}
BENCHMARK(alloc)->Apply(replacement_cases);

// The peers. Each runs in a process of its own, whose end frees what it made.

// The least that a program can do for the same sum: a kernel for f32 alone, a thread an element.
constexpr const char* add_kernel = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry add(.param .u64 a, .param .u64 b, .param .u64 out) {
  .reg .u32 thread;
  .reg .u64 offset, address;
  .reg .f32 left, right;
  mov.u32 thread, %tid.x;
  mul.wide.u32 offset, thread, 4;
  ld.param.u64 address, [a];
  add.u64 address, address, offset;
  ld.f32 left, [address];
  ld.param.u64 address, [b];
  add.u64 address, address, offset;
  ld.f32 right, [address];
  add.f32 left, left, right;
  ld.param.u64 address, [out];
  add.u64 address, address, offset;
  st.f32 [address], left;
  ret;
}
)";

// A stream of device 0, whose primary context stays current.
CUstream plain_stream() {
  cuda::start_driver();
  CUdevice device = 0;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  TENON_CUDA(cuDeviceGet, &device, 0);
  TENON_CUDA(cuDevicePrimaryCtxRetain, &context, device);
  TENON_CUDA(cuCtxPushCurrent, context);
  TENON_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

CUdeviceptr plain_pinned(const std::vector<float>& values) {
  void* address = nullptr;
  TENON_CUDA(cuMemHostAlloc, &address, sizeof(float) * values.size(), 0);
  std::ranges::copy(values, static_cast<float*>(address));
  return reinterpret_cast<CUdeviceptr>(address);
}

struct PlainSum {
  PlainSum() {
    CUmodule module = nullptr;
    TENON_CUDA(cuModuleLoadData, &module, add_kernel);
    TENON_CUDA(cuModuleGetFunction, &function, module, "add");
    std::uint32_t seed = 0;
    for (CUdeviceptr& operand : operands) {
      TENON_CUDA(cuMemAlloc, &operand, sizeof(float) * floats);
      TENON_CUDA(cuMemcpyAsync, operand, plain_pinned(random_floats(floats, ++seed)),
                 sizeof(float) * floats, stream);
    }
  }

  void queue() {
    std::array<void*, 3> parameters{&operands[0], &operands[1], &operands[2]};
    TENON_CUDA(cuLaunchKernel, function, 1, 1, 1, floats, 1, 1, 0, stream, parameters.data(),
               nullptr);
  }

  CUstream stream = plain_stream();
  CUfunction function = nullptr;
  std::array<CUdeviceptr, 3> operands{};
};

void plain_launch(benchmark::State& state) {
  PlainSum sum;
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count; ++i) sum.queue();
    TENON_CUDA(cuStreamSynchronize, sum.stream);
  });
}
BENCHMARK(plain_launch)->UseRealTime();

void plain_replay(benchmark::State& state) {
  PlainSum sum;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  TENON_CUDA(cuStreamBeginCapture, sum.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  for (std::int64_t i = 0; i < graph_nodes; ++i) sum.queue();
  TENON_CUDA(cuStreamEndCapture, sum.stream, &graph);
  TENON_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count / graph_nodes; ++i) {
      TENON_CUDA(cuGraphLaunch, executable, sum.stream);
    }
    TENON_CUDA(cuStreamSynchronize, sum.stream);
  });
}
BENCHMARK(plain_replay)->UseRealTime();

void plain_copy(benchmark::State& state) {
  CUstream stream = plain_stream();
  const CUdeviceptr source = plain_pinned(random_floats(copied_floats));
  CUdeviceptr target = 0;
  TENON_CUDA(cuMemAlloc, &target, sizeof(float) * copied_floats);
  time_rate(state, sizeof(float) * copied_floats, [&] {
    TENON_CUDA(cuMemcpyAsync, target, source, sizeof(float) * copied_floats, stream);
    TENON_CUDA(cuStreamSynchronize, stream);
  });
}
BENCHMARK(plain_copy)->Iterations(20)->UseRealTime();

void plain_alloc(benchmark::State& state) {
  static CUstream stream = plain_stream();
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemoryPool pool = nullptr;
  TENON_CUDA(cuMemPoolCreate, &pool, &properties);
  cuuint64_t threshold = UINT64_MAX;
  TENON_CUDA(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
  struct Free {
    void operator()(void* memory) const {
      cuda::driver.cuMemFreeAsync(reinterpret_cast<CUdeviceptr>(memory), stream);
    }
  };
  time_replacements(state, [&](std::size_t bytes) {
    CUdeviceptr pointer = 0;
    TENON_CUDA(cuMemAllocFromPoolAsync, &pointer, bytes, pool, stream);
    return std::unique_ptr<void, Free>(reinterpret_cast<void*>(pointer));
  });
}
// With many live blocks, a million take too long.
BENCHMARK(plain_alloc)->Apply(replacements_of<10'000>);

}  // namespace
}  // namespace tenon::bench
