// The "kernels" and "graph" tables.
#include "device.hpp"
#include "tenon/hal/prepare.hpp"

struct tenon_kernel {
  tenon::gpu::Operator op;
};

struct tenon_graph {
  explicit tenon_graph(tenon_device& owner) : device(owner) {}
  tenon_graph(const tenon_graph&) = delete;
  tenon_graph& operator=(const tenon_graph&) = delete;
  ~tenon_graph() {
    const tenon::cuda::Relaxed relaxed(device.context());
    if (executable != nullptr) tenon::cuda::driver.cuGraphExecDestroy(executable);
  }

  tenon_device& device;
  CUgraphExec executable = nullptr;
};

namespace tenon::cuda {
namespace {

// Where an operator puts one launch.
class StreamQueue final : public gpu::Queue {
 public:
  explicit StreamQueue(tenon_stream& stream) : stream_(stream) {}

  void run(const gpu::Kernel& kernel, std::uint32_t groups, std::span<tenon_buffer* const> buffers,
           std::span<const std::byte> parameters) override {
    std::array<CUdeviceptr, gpu::max_buffers> pointers;
    std::array<void*, gpu::max_buffers + 1> arguments;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      pointers[i] = buffers[i] == nullptr ? 0 : buffers[i]->pointer;
      arguments[i] = &pointers[i];
    }
    arguments[buffers.size()] = const_cast<std::byte*>(parameters.data());
    CUlaunchAttribute early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    early.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config{groups, 1,
                                1,      gpu::group_size,
                                1,      1,
                                0,      stream_.native,
                                &early, stream_.device.modules().start_early() ? 1U : 0U};
    TENON_CUDA(cuLaunchKernelEx, &config, static_cast<const Module&>(kernel).function,
               arguments.data(), nullptr);
    queued_ = true;
  }

  bool gemm(const gpu::Gemm& gemm) override {
    const Relaxed relaxed(stream_.device.context());
    const bool taken = stream_.device.modules().blas().gemm(gemm, stream_.native);
    queued_ |= taken;
    return taken;
  }

  bool queued() const { return queued_; }

 private:
  tenon_stream& stream_;
  bool queued_ = false;
};

tenon_status prepare(tenon_device* device, const tenon_signature* signature, tenon_kernel** kernel,
                     std::uint32_t* flags) {
  return enter(*device, [&] {
    const gpu::Operator op(*signature, device->modules());
    *kernel = new tenon_kernel{op};
    *flags = TENON_KERNEL_GRAPH_SAFE | (op.needs_workspace() ? TENON_KERNEL_NEEDS_WORKSPACE : 0);
  });
}

tenon_status workspace_size(tenon_kernel* kernel, const tenon_launch* launch,
                            std::uint64_t* bytes) {
  return hal::guard([&] { *bytes = kernel->op.workspace_size(*launch); });
}

tenon_status launch_kernel(tenon_stream* stream, tenon_kernel* kernel, const tenon_launch* launch) {
  return enter_command(*stream, launch->correlation, [&] {
    StreamQueue queue(*stream);
    try {
      kernel->op.launch(*launch, queue);
    } catch (const hal::Failure& failure) {
      // Any other error would promise that nothing was harmed, but the results may be half written.
      // An I/O error is cuBLASLt's, which may hide a fault and does not say how far the call got.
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
        StreamQueue queue(stream);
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
