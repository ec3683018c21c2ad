#include "programs.hpp"

#include "tenon/hal/prepare.hpp"

namespace tenon::opencl {
namespace {

// The program's binary for one device; "" if the driver gives none. A context that was adopted may
// have more devices, and the driver answers for all.
std::string binary_of(cl_program program, cl_device_id device) {
  const auto count = property<cl_uint>(clGetProgramInfo, program, CL_PROGRAM_NUM_DEVICES);
  const auto read = [&]<typename Value>(cl_program_info key, std::vector<Value>& values) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): two of the lists hold pointers
    const std::size_t bytes = count * sizeof(Value);
    return clGetProgramInfo(program, key, bytes, values.data(), nullptr) == CL_SUCCESS;
  };
  std::vector<cl_device_id> devices(count);
  std::vector<std::size_t> sizes(count);
  if (!read(CL_PROGRAM_DEVICES, devices) || !read(CL_PROGRAM_BINARY_SIZES, sizes)) return {};
  std::vector<std::string> binaries(count);
  std::vector<char*> places(count);
  for (cl_uint i = 0; i < count; ++i) {
    binaries[i].resize(sizes[i]);
    places[i] = binaries[i].data();
  }
  const auto own = static_cast<std::size_t>(std::ranges::find(devices, device) - devices.begin());
  return own < count && read(CL_PROGRAM_BINARIES, places) ? binaries[own] : "";
}

// All about a device that a binary may depend on.
std::string identity_of(cl_device_id device) {
  auto* const platform = property<cl_platform_id>(clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
  std::string identity = text_property(clGetPlatformInfo, platform, CL_PLATFORM_VERSION);
  for (const cl_device_info key :
       {CL_DEVICE_VENDOR, CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION}) {
    identity += '\n' + text_property(clGetDeviceInfo, device, key);
  }
  return identity;
}

// The most work-items that a one-dimensional group of this kernel can have.
std::size_t largest_group(cl_kernel kernel, cl_device_id device) {
  std::vector<std::size_t> extents(
      property<cl_uint>(clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS));
  check(clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, extents.size() * sizeof(std::size_t),
                        extents.data(), nullptr),
        "reading a property");
  return std::min(extents.at(0), property<std::size_t>(clGetKernelWorkGroupInfo, kernel, device,
                                                       CL_KERNEL_WORK_GROUP_SIZE));
}

void require_room(const char* what, std::uint64_t needed, std::uint64_t allowed) {
  if (needed <= allowed) return;
  hal::decline("the kernel needs " + std::to_string(needed) + ' ' + what + "; the device allows " +
               std::to_string(allowed));
}

std::string options_for(cl_device_id device) {
  // OpenCL lets a quotient be off by 2.5 units in the last place, where CUDA and CPUs round it.
  const auto f32 =
      property<cl_device_fp_config>(clGetDeviceInfo, device, CL_DEVICE_SINGLE_FP_CONFIG);
  return (f32 & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0
             ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
             : "-cl-std=CL1.2 -w";
}

}  // namespace

Kernel BuiltProgram::create_kernel() const {
  return opencl::Kernel(create(clCreateKernel, "clCreateKernel", program.get(), name.c_str()));
}

Programs::Programs(cl_context context, cl_device_id device, gpu::DiskCache cache, bool use_clblast)
    : Compiler(
          std::move(cache), identity_of(device) + '\n' + options_for(device),
          {.f64 =
               text_property(clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") !=
               std::string::npos}),
      clblast(use_clblast),
      context_(context),
      device_(device),
      options_(options_for(device)) {}

std::optional<gpu::Library> Programs::library() {
  return clblast ? std::optional(gpu::Library{}) : std::nullopt;
}

std::unique_ptr<BuiltProgram> Programs::checked(Program program, const gpu::Source& source) const {
  auto built = std::make_unique<BuiltProgram>(std::move(program), source.name);
  const Kernel kernel = built->create_kernel();
  // Past these limits a launch fails, perhaps with the same code as a fault.
  require_room("work-items in a group", gpu::group_size, largest_group(kernel.get(), device_));
  require_room(
      "bytes of local memory",
      property<cl_ulong>(clGetKernelWorkGroupInfo, kernel.get(), device_, CL_KERNEL_LOCAL_MEM_SIZE),
      property<cl_ulong>(clGetDeviceInfo, device_, CL_DEVICE_LOCAL_MEM_SIZE));
  require_room("bytes of arguments", gpu::max_argument_bytes,
               property<std::size_t>(clGetDeviceInfo, device_, CL_DEVICE_MAX_PARAMETER_SIZE));
  return built;
}

std::unique_ptr<gpu::Kernel> Programs::load(const gpu::Source& source, const std::string& binary) {
  const std::size_t size = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  Program loaded(clCreateProgramWithBinary(context_, 1, &device_, &size, &bytes, nullptr, nullptr));
  if (!loaded ||
      clBuildProgram(loaded.get(), 1, &device_, options_.c_str(), nullptr, nullptr) != CL_SUCCESS) {
    return nullptr;
  }
  return checked(std::move(loaded), source);
}

Programs::Compiled Programs::compile(const gpu::Source& source) {
  const char* text = source.text.c_str();
  Program program(
      create(clCreateProgramWithSource, "clCreateProgramWithSource", context_, 1, &text, nullptr));
  const cl_int code =
      clBuildProgram(program.get(), 1, &device_, options_.c_str(), nullptr, nullptr);
  if (code == CL_BUILD_PROGRAM_FAILURE) {
    hal::decline(
        "the driver cannot build " + source.name + ": " +
        text_property(clGetProgramBuildInfo, program.get(), device_, CL_PROGRAM_BUILD_LOG));
  }
  check_allocation(code, "clBuildProgram");
  std::unique_ptr<BuiltProgram> built = checked(std::move(program), source);
  std::string binary = keeps_binaries() ? binary_of(built->program.get(), device_) : "";
  return {std::move(built), std::move(binary)};
}

}  // namespace tenon::opencl
