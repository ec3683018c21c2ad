// The kernels table: the operators' kernels and products, put on a queue.
#include <clblast_c.h>

#include <limits>

#include "objects.hpp"

struct tenon_kernel {
  tenon::gpu::Operator planned;
};

namespace tenon::opencl {
namespace {

using hal::guard;

// CLBlast's caches belong to the process, and two threads must not fill them at once.
std::mutex clblast_mutex;

cl_mem memory_of(const tenon_buffer* buffer) {
  return buffer == nullptr ? nullptr : buffer->memory.get();
}

std::int64_t offset_of(const gpu::Matrices& matrices) {
  return static_cast<std::int64_t>(matrices.first.offset / sizeof(float));
}

// CLBlast's kernels index with 32-bit integers, also in their padded copies.
bool fits_clblast(const gpu::Gemm& gemm) {
  constexpr std::int64_t padding = 256;
  const auto fits = [&](const gpu::Matrices& matrices, std::int64_t rows, std::int64_t columns) {
    const std::int64_t stored_rows = matrices.transposed ? columns : rows;
    return offset_of(matrices) + (gemm.batch - 1) * matrices.batch_stride +
               (stored_rows + padding) * (matrices.row_stride + padding) <=
           std::numeric_limits<std::int32_t>::max() / 3;
  };
  return fits(gemm.a, gemm.m, gemm.k) && fits(gemm.b, gemm.k, gemm.n) &&
         fits(gemm.out, gemm.m, gemm.n);
}

// Memory may be there for the next product. Any other failure would come again, perhaps after
// another long build.
void note_clblast_failure(tenon_device& device, cl_int code) {
  const std::string text = "opencl: CLBlast failed with error " + std::to_string(code) +
                           ", so Tenon's own, slower kernel computes ";
  if (code == CL_OUT_OF_RESOURCES) {
    // Drivers give this for a kernel that will never fit, too. So it is tried ever more rarely.
    device.clblast_pause = (std::uint64_t{1} << std::min(device.clblast_refusals, 12)) - 1;
    ++device.clblast_refusals;
  }
  if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
      code == CL_INVALID_BUFFER_SIZE || code == CL_OUT_OF_RESOURCES) {
    hal::log(std::exchange(device.warned_of_shortage, true) ? TENON_LOG_INFO : TENON_LOG_WARNING,
             text + "this matrix product");
  } else if (device.programs.clblast.exchange(false)) {
    hal::log(TENON_LOG_WARNING, text + "all matrix products on this device");
  }
}

class Launcher final : public gpu::Queue {
 public:
  Launcher(tenon_stream& stream, std::uint64_t correlation)
      : stream_(stream), command_(stream, correlation) {}

  void launch(const gpu::Operator& planned, const tenon_launch& launch) {
    try {
      planned.launch(launch, *this);
    } catch (const hal::Failure& failure) {
      // Any other status would promise that nothing was queued.
      if (!queued_) throw;
      throw hal::Failure(TENON_DEVICE_LOST,
                         std::string("in the middle of an operator, ") + failure.what(),
                         failure.vendor_code());
    }
    command_.finish();
  }

  void run(const gpu::Kernel& which, std::uint32_t groups, std::span<tenon_buffer* const> buffers,
           std::span<const std::byte> parameters) override {
    Kernel& kernel = stream_.kernels[&which];
    if (!kernel) kernel = static_cast<const BuiltProgram&>(which).create_kernel();
    cl_uint index = 0;
    for (const tenon_buffer* buffer : buffers) {
      cl_mem memory = memory_of(buffer);
      check(clSetKernelArg(kernel.get(), index++, sizeof(cl_mem), &memory), "clSetKernelArg");
    }
    check(clSetKernelArg(kernel.get(), index, parameters.size(), parameters.data()),
          "clSetKernelArg");
    const std::size_t local = gpu::group_size;
    const std::size_t global = local * groups;
    check(clEnqueueNDRangeKernel(stream_.queue.get(), kernel.get(), 1, nullptr, &global, &local, 0,
                                 nullptr, command_.next_event()),
          "clEnqueueNDRangeKernel");
    queued_ = true;
  }

  // A call for each matrix: the batched routine would be a second long compile.
  bool gemm(const gpu::Gemm& gemm) override {
    if (!stream_.device->programs.clblast || !fits_clblast(gemm)) return false;
    stream_.device->used_clblast = true;
    const auto form = [](const gpu::Matrices& matrices) {
      return matrices.transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
    };
    const auto& [batch, m, n, k, a, b, out, no_bias, accumulate, tf32, no_workspace] = gemm;
    cl_command_queue queue = stream_.queue.get();
    const std::scoped_lock lock(clblast_mutex);
    if (stream_.device->clblast_pause > 0) {
      --stream_.device->clblast_pause;
      return false;
    }
    command_.begin_foreign();
    // Last to first, since a matrix at an offset may need temporary buffers that the first does
    // not: a refusal then comes before any of `out` has changed.
    for (std::int64_t i = batch - 1; i >= 0; --i) {
      const cl_int code =
          CLBlastSgemm(CLBlastLayoutRowMajor, form(a), form(b), m, n, k, 1,
                       memory_of(a.first.buffer), offset_of(a) + i * a.batch_stride, a.row_stride,
                       memory_of(b.first.buffer), offset_of(b) + i * b.batch_stride, b.row_stride,
                       accumulate ? 1 : 0, memory_of(out.first.buffer),
                       offset_of(out) + i * out.batch_stride, out.row_stride, &queue, nullptr);
      // A call that fails may have queued copies of its inputs, but no write to `out`.
      queued_ = true;
      if (code == CL_SUCCESS) continue;
      if (accumulate && i != batch - 1) fail(code, "CLBlastSgemm");
      note_clblast_failure(*stream_.device, code);
      return false;
    }
    stream_.device->clblast_refusals = 0;
    command_.end_foreign();
    return true;
  }

 private:
  tenon_stream& stream_;
  Command command_;
  bool queued_ = false;
};

tenon_status prepare(tenon_device* device, const tenon_signature* signature, tenon_kernel** kernel,
                     std::uint32_t* flags) {
  return guard([&] {
    const gpu::Operator planned(*signature, device->programs);
    *flags = planned.needs_workspace() ? TENON_KERNEL_NEEDS_WORKSPACE : 0;
    *kernel = new tenon_kernel{planned};
  });
}

tenon_status workspace_size(tenon_kernel* kernel, const tenon_launch* launch,
                            std::uint64_t* bytes) {
  return guard([&] { *bytes = kernel->planned.workspace_size(*launch); });
}

tenon_status launch(tenon_stream* stream, tenon_kernel* kernel, const tenon_launch* launch) {
  return guard([&] { Launcher(*stream, launch->correlation).launch(kernel->planned, *launch); });
}

void release(tenon_kernel* kernel) { delete kernel; }

}  // namespace

void clear_clblast_cache() {
  const std::scoped_lock lock(clblast_mutex);
  CLBlastClearCache();
}

const tenon_kernels_table kernels_table{.size = sizeof kernels_table,
                                        .prepare = prepare,
                                        .workspace_size = workspace_size,
                                        .launch = launch,
                                        .release = release};

}  // namespace tenon::opencl
