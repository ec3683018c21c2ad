// The kernels table.
#include "objects.hpp"

namespace tenon::vulkan {
namespace {

using hal::guard;

tenon_status prepare(tenon_device* device, const tenon_signature* signature, tenon_kernel** kernel,
                     std::uint32_t* flags) {
  return guard([&] {
    const gpu::Operator planned(*signature, device->shaders);
    *flags =
        TENON_KERNEL_GRAPH_SAFE | (planned.needs_workspace() ? TENON_KERNEL_NEEDS_WORKSPACE : 0);
    *kernel = new tenon_kernel{planned};
  });
}

tenon_status workspace_size(tenon_kernel* kernel, const tenon_launch* launch,
                            std::uint64_t* bytes) {
  return guard([&] { *bytes = kernel->planned.workspace_size(*launch); });
}

tenon_status launch(tenon_stream* stream, tenon_kernel* kernel, const tenon_launch* launch) {
  return guard([&] {
    stream->queue(launch->correlation, CommandBuffer::Kind::compute,
                  [&](Arguments& arguments, std::vector<Step>& steps) {
                    list_steps(stream->device.context.adapter, *kernel, *launch, arguments, steps);
                  });
  });
}

void release(tenon_kernel* kernel) { delete kernel; }

}  // namespace

const tenon_kernels_table kernels_table{.size = sizeof kernels_table,
                                        .prepare = prepare,
                                        .workspace_size = workspace_size,
                                        .launch = launch,
                                        .release = release};

}  // namespace tenon::vulkan
