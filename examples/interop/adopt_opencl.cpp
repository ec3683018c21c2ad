// A plain OpenCL program takes Tenon on. It keeps its context, queue, buffer and kernel, and mixes
// that kernel with Tenon's operators. To see both on one timeline:
//   tenon-prof record -o adopt.trace -- tenon-adopt-opencl
#include <CL/cl.h>

#include <array>
#include <iostream>
#include <stdexcept>
#include <string>
#include <tenon/native.hpp>
#include <tenon/ops.hpp>
#include <tenon/runtime.hpp>
#include <tenon/transfer.hpp>
#include <vector>

namespace {

constexpr std::size_t count = 4;

void check(cl_int code) {
  if (code != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(code));
}

// A driver may be installed without its hardware.
cl_platform_id platform_with_a_device() {
  cl_uint found = 0;
  check(clGetPlatformIDs(0, nullptr, &found));
  std::vector<cl_platform_id> platforms(found);
  check(clGetPlatformIDs(found, platforms.data(), nullptr));
  for (cl_platform_id platform : platforms) {
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &found) == CL_SUCCESS) {
      return platform;
    }
  }
  throw std::runtime_error("there is no OpenCL device");
}

// The program as it was before Tenon.
struct Engine {
  cl_device_id device = nullptr;
  cl_context context;
  cl_command_queue queue;
  cl_mem buffer;
  cl_program program;
  cl_kernel kernel;

  Engine() {
    cl_platform_id platform = platform_with_a_device();
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
    const cl_context_properties properties[]{CL_CONTEXT_PLATFORM,
                                             reinterpret_cast<cl_context_properties>(platform), 0};
    cl_int code = CL_SUCCESS;
    context = clCreateContext(properties, 1, &device, nullptr, nullptr, &code);
    check(code);
    // Without this property the driver keeps no times for a profile.
    queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &code);
    check(code);
    std::array<float, count> values{1, 2, 3, 4};
    buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values.data(), &code);
    check(code);
    const char* source = R"(
      kernel void square(global float* x, ulong first) {
        x[first + get_global_id(0)] *= x[first + get_global_id(0)];
      })";
    program = clCreateProgramWithSource(context, 1, &source, nullptr, &code);
    check(code);
    check(clBuildProgram(program, 1, &device, "", nullptr, nullptr));
    kernel = clCreateKernel(program, "square", &code);
    check(code);
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() {
    clReleaseKernel(kernel);
    clReleaseProgram(program);
    clReleaseMemObject(buffer);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
  }

  void square(cl_command_queue on, cl_mem memory, cl_ulong first) const {
    check(clSetKernelArg(kernel, 0, sizeof(cl_mem), &memory));
    check(clSetKernelArg(kernel, 1, sizeof first, &first));
    check(clEnqueueNDRangeKernel(on, kernel, 1, nullptr, &count, nullptr, 0, nullptr, nullptr));
  }
};

// x becomes (x^2 + 1)^2 - x^2, by turns on the engine's queue and on a stream of Tenon's.
void mix(const Engine& engine) {
  const tenon::Device device = tenon::adopt_device("opencl", engine.context, engine.device);
  const tenon::Stream own = tenon::adopt_stream(device, engine.queue);
  const tenon::Stream other = device.create_stream("other");
  const tenon::Tensor x = tenon::adopt_tensor(own, engine.buffer, {count}, tenon::DType::f32);

  // Told what the kernel writes, Tenon places the waits between the two queues.
  const auto square = [&](const tenon::Tensor& tensor) {
    own.submit("square", {}, {tensor}, [&](const tenon::NativeHandles& native) {
      const tenon::NativeMemory target = native.write(0);
      engine.square(static_cast<cl_command_queue>(native.queue()),
                    static_cast<cl_mem>(target.memory), target.offset / sizeof(float));
    });
  };
  square(x);
  const tenon::Tensor y = tenon::ops::affine(other, x, 1, 1);
  square(y);
  tenon::ops::subtract(other, y, x, x);

  // What the engine queues by itself from here on comes after that.
  own.wait(other.record());
}

}  // namespace

int main() try {
  const Engine engine;
  mix(engine);

  std::array<float, count> values{};
  check(clEnqueueReadBuffer(engine.queue, engine.buffer, CL_TRUE, 0, sizeof values, values.data(),
                            0, nullptr, nullptr));
  std::cout << "result:";
  for (const float value : values) std::cout << ' ' << value;
  if (!(std::cout << '\n').flush()) throw std::runtime_error("cannot write the output");

  // Tenon lets go of the engine's objects before they are destroyed.
  tenon::shutdown();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
