// Both sides of the row opencl_launch.
#include <CL/cl.h>

#include <array>
#include <stdexcept>
#include <string>

#include "../gpu/calls.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

constexpr std::size_t floats = 16;

void launch(benchmark::State& state) {
  const Stream stream = open_device("opencl:0").create_stream();
  const Tensor a = upload(stream, random_floats(floats, 1), {floats});
  const Tensor b = upload(stream, random_floats(floats, 2), {floats});
  const Tensor out = empty(stream, {floats});
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count; ++i) ops::add(stream, a, b, out);
    stream.synchronize();
  });
}
BENCHMARK(launch)->UseRealTime();

void check(cl_int code) {
  if (code != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(code));
}

struct Sum {
  std::string source;
  const char* name;
  std::size_t work_items;
  std::vector<cl_uint> task;  // the last argument, if there is one
};

// The kernel that Tenon launches, with its arguments: the offset and stride of each operand, the
// extent and the band.
Sum tenons_kernel() {
  gpu::testing::Recorder recorder;
  const gpu::testing::Operand operand{TENON_F32, {floats}};
  recorder.launch(
      gpu::testing::one_node(hal::operators::map::Op::add, {operand, operand}, operand));
  return {recorder.sources.at(0).text,
          "tenon_map",
          gpu::group_size,
          {0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, floats, floats / 4, 0}};
}

// The least that any program can do for the same sum: no offsets, and a work item for each element.
Sum least_kernel() {
  return {R"(
    kernel void add(global const float* a, global const float* b, global float* out) {
      out[get_global_id(0)] = a[get_global_id(0)] + b[get_global_id(0)];
    })",
          "add",
          floats,
          {}};
}

// It sets the arguments for each launch, as a function that is given tensors must.
void launch_plainly(benchmark::State& state, const Sum& sum) {
  cl_platform_id platform = nullptr;
  cl_device_id device = nullptr;
  check(clGetPlatformIDs(1, &platform, nullptr));
  check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
  cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, nullptr);
  const char* source = sum.source.c_str();
  cl_program program = clCreateProgramWithSource(context, 1, &source, nullptr, nullptr);
  check(clBuildProgram(program, 1, &device, "", nullptr, nullptr));
  cl_kernel kernel = clCreateKernel(program, sum.name, nullptr);
  std::array<cl_mem, 3> buffers{};
  for (cl_uint i = 0; i < buffers.size(); ++i) {
    buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, floats * sizeof(float),
                                random_floats(floats, i + 1).data(), nullptr);
  }
  time_calls(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count; ++i) {
      for (cl_uint argument = 0; argument < buffers.size(); ++argument) {
        check(clSetKernelArg(kernel, argument, sizeof(cl_mem), &buffers[argument]));
      }
      if (!sum.task.empty())
        check(clSetKernelArg(kernel, 3, sum.task.size() * sizeof(cl_uint), sum.task.data()));
      check(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &sum.work_items, &sum.work_items, 0,
                                   nullptr, nullptr));
    }
    check(clFinish(queue));
  });
  for (cl_mem buffer : buffers) clReleaseMemObject(buffer);
  clReleaseKernel(kernel);
  clReleaseProgram(program);
  clReleaseCommandQueue(queue);
  clReleaseContext(context);
}

void plain_launch(benchmark::State& state) { launch_plainly(state, tenons_kernel()); }
BENCHMARK(plain_launch)->UseRealTime();

void least_launch(benchmark::State& state) { launch_plainly(state, least_kernel()); }
BENCHMARK(least_launch)->UseRealTime();

}  // namespace
}  // namespace tenon::bench
