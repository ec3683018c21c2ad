// The "kernels" and "graph" tables.
#include <algorithm>
#include <utility>

#include "device.hpp"
#include "tenon/hal/prepare.hpp"

struct tenon_kernel {
  tenon::gpu::Operator op;
  // Null if the kernel multiplies by itself. It never changes, so neither do the results' bits.
  tenon::cuda::Blas* blas;
};

struct tenon_graph {
  explicit tenon_graph(tenon_device& owner) : device(owner) {}
  tenon_graph(const tenon_graph&) = delete;
  tenon_graph& operator=(const tenon_graph&) = delete;
  ~tenon_graph() {
    const tenon::cuda::Relaxed relaxed(device.context());
    if (executable != nullptr) tenon::cuda::driver.cuGraphExecDestroy(executable);
    device.deallocate(blas_workspace);
  }

  tenon_device& device;
  CUgraphExec executable = nullptr;
  tenon_buffer blas_workspace;
};

namespace tenon::cuda {
namespace {

constexpr int oldest_architecture = 8;  // the kernels' PTX is for compute capability 8.0

// Where the planner puts one launch.
class StreamQueue final : public gpu::Queue {
 public:
  // Running out of memory after an operator's first kernel would lose the device, so the stream
  // gets its workspace here.
  StreamQueue(tenon_stream& stream, Blas* blas) : stream_(stream), blas_(blas) {
    if (blas == nullptr || stream.blas_workspace.pointer != 0) return;
    const Relaxed relaxed(stream.device.context());
    stream.blas_workspace =
        stream.device.allocate(tenon_buffer::Origin::device, Blas::workspace_bytes, true);
  }

  void run(gpu::Kernel kernel, std::uint32_t groups,
           std::span<const gpu::Argument> arguments) override {
    std::array<CUdeviceptr, gpu::max_arguments> pointers;
    std::array<void*, gpu::max_arguments> parameters;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const gpu::Argument& argument = arguments[i];
      pointers[i] = argument.buffer == nullptr ? 0 : argument.buffer->pointer;
      parameters[i] = argument.value == nullptr ? &pointers[i] : const_cast<void*>(argument.value);
    }
    TENON_CUDA(cuLaunchKernel, stream_.device.function(kernel), groups, 1, 1, gpu::group_size, 1, 1,
               0, stream_.native, parameters.data(), nullptr);
    queued_ = true;
  }

  bool gemm(const gpu::Gemm& gemm) override {
    if (blas_ == nullptr) return false;
    const Relaxed relaxed(stream_.device.context());
    const bool taken = blas_->gemm(gemm, stream_.native, stream_.blas_workspace.pointer);
    queued_ |= taken;
    return taken;
  }

  bool queued() const { return queued_; }

 private:
  tenon_stream& stream_;
  Blas* blas_;
  bool queued_ = false;
};

tenon_status prepare(tenon_device* device, const tenon_signature* signature, tenon_kernel** kernel,
                     std::uint32_t* flags) {
  return enter(*device, [&] {
    const gpu::Operator op(*signature, true);
    if (attribute_of(device->native(), CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) <
        oldest_architecture) {
      hal::decline("the kernels need compute capability 8.0 or later");
    }
    device->load(op);
    // An operator that may ask for a GEMM has this kernel to fall back on.
    const bool multiplies = std::ranges::count(op.kernels(), gpu::Kernel::matmul) > 0;
    *kernel = new tenon_kernel{op, multiplies ? device->find_blas() : nullptr};
    *flags = TENON_KERNEL_GRAPH_SAFE | (op.needs_workspace() ? TENON_KERNEL_NEEDS_WORKSPACE : 0);
  });
}

tenon_status workspace_size(tenon_kernel* kernel, const tenon_launch* launch,
                            std::uint64_t* bytes) {
  return hal::guard([&] { *bytes = kernel->op.workspace_size(*launch); });
}

tenon_status launch_kernel(tenon_stream* stream, tenon_kernel* kernel, const tenon_launch* launch) {
  return enter_command(*stream, launch->correlation, [&] {
    StreamQueue queue(*stream, kernel->blas);
    try {
      kernel->op.launch(*launch, queue);
    } catch (const hal::Failure& failure) {
      // Any other error would promise that nothing was harmed, but the results may be half written.
      // An I/O error is cuBLAS's, which may hide a fault and does not say how far the call got.
      if (!queue.queued() && failure.status() != TENON_IO_ERROR) throw;
      throw hal::Failure(TENON_DEVICE_LOST, failure.what(), failure.vendor_code());
    }
  });
}

void release_kernel(tenon_kernel* kernel) { delete kernel; }

// Captures the commands on a stream that no one else sees.
CUgraph capture(tenon_stream& stream, const tenon_graph_description& description) {
  // The relaxed mode leaves all threads free to allocate and wait meanwhile.
  TENON_CUDA(cuStreamBeginCapture, stream.native, CU_STREAM_CAPTURE_MODE_RELAXED);
  CUgraph graph = nullptr;
  try {
    for (const tenon_graph_command* command :
         std::span(description.commands, description.command_count)) {
      if (command->copy != nullptr) {
        queue_copy(stream.native, *command->copy);
      } else if (command->kernel == nullptr) {
        hal::decline("a command is of an unknown kind");
      } else {
        StreamQueue queue(stream, command->kernel->blas);
        command->kernel->op.launch(*command->launch, queue);
      }
    }
  } catch (...) {
    driver.cuStreamEndCapture(stream.native, &graph);
    if (graph != nullptr) driver.cuGraphDestroy(graph);
    throw;
  }
  TENON_CUDA(cuStreamEndCapture, stream.native, &graph);
  return graph;
}

tenon_status build_graph(tenon_device* device, const tenon_graph_description* description,
                         tenon_graph** graph) {
  return enter(*device, [&] {
    try {
      auto made = std::make_unique<tenon_graph>(*device);
      tenon_stream stream(*device);
      CUgraph captured = capture(stream, *description);
      made->blas_workspace = std::exchange(stream.blas_workspace, {});
      const CUresult result = driver.cuGraphInstantiateWithFlags(&made->executable, captured, 0);
      driver.cuGraphDestroy(captured);
      check(result, "cuGraphInstantiateWithFlags");
      *graph = made.release();
    } catch (const hal::Failure& failure) {
      // Another thread can spoil a capture, by waiting for the whole device. The host can still
      // queue the commands one by one.
      if (failure.status() == TENON_DEVICE_LOST || failure.status() == TENON_OUT_OF_MEMORY) throw;
      throw hal::Failure(TENON_UNSUPPORTED, failure.what(), failure.vendor_code());
    }
  });
}

tenon_status launch_graph(tenon_stream* stream, tenon_graph* graph, std::uint64_t correlation) {
  return enter_command(*stream, correlation,
                       [&] { TENON_CUDA(cuGraphLaunch, graph->executable, stream->native); });
}

void release_graph(tenon_graph* graph) { delete graph; }

}  // namespace

const tenon_kernels_table kernels_table{.size = sizeof kernels_table,
                                        .prepare = prepare,
                                        .workspace_size = workspace_size,
                                        .launch = launch_kernel,
                                        .release = release_kernel};

const tenon_graph_table graph_table{.size = sizeof graph_table,
                                    .build = build_graph,
                                    .launch = launch_graph,
                                    .release = release_graph};

}  // namespace tenon::cuda
