#include "programs.hpp"

#include <unistd.h>
#include <xxhash.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "kernel_sources.hpp"
#include "tenon/hal/descriptor.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::opencl {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t digest_size = 32;
// What the full profile promises, and the kernels keep within. An embedded device may have less.
constexpr std::size_t argument_bytes = 1024;

std::string digest(const std::string& bytes) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(bytes.data(), bytes.size()));
  std::string text;
  for (const unsigned char byte : hash.digest) {
    text += "0123456789abcdef"[byte >> 4];
    text += "0123456789abcdef"[byte & 15];
  }
  return text;
}

// A cache entry is the digest of its key and binary, then the binary. Drivers may crash on a
// damaged binary, so they never see one. Gives "" for an entry that is missing or damaged.
std::string read_entry(const fs::path& path, const std::string& key) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return {};
  std::ostringstream bytes;
  bytes << file.rdbuf();
  const std::string entry = std::move(bytes).str();
  std::string binary = entry.substr(std::min(digest_size, entry.size()));
  if (entry.starts_with(digest(key + binary))) return binary;
  hal::log(TENON_LOG_WARNING, "opencl: " + path.string() + " is damaged; building it again");
  return {};
}

// Replaces the entry in one step, since other processes may be reading or writing it.
void write_entry(const fs::path& path, const std::string& key, const std::string& binary) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  std::string temporary = path.string() + ".XXXXXX";
  const int descriptor = mkstemp(temporary.data());
  if (descriptor >= 0) {
    close(descriptor);
    std::ofstream file(temporary, std::ios::binary);
    file << digest(key + binary) << binary;
    file.close();
    if (file && std::rename(temporary.c_str(), path.c_str()) == 0) return;
    fs::remove(temporary, error);
  }
  hal::log(TENON_LOG_WARNING,
           "opencl: cannot write " + path.string() + ", so the next run builds it again");
}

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

std::string source_of(std::string_view file) {
  const auto* found = std::ranges::find(kernel_sources, file, &KernelSource::file);
  return std::string(kernel_headers).append(found->text);
}

}  // namespace

std::string default_cache_folder() {
  const char* const cache = std::getenv("XDG_CACHE_HOME");
  const char* const home = std::getenv("HOME");
  if (cache != nullptr && *cache == '/') return std::string(cache) + "/tenon/opencl";
  return home != nullptr && *home == '/' ? std::string(home) + "/.cache/tenon/opencl" : "";
}

Programs::Programs(cl_context context, cl_device_id device, std::string cache_folder)
    : context_(context),
      device_(device),
      cache_folder_(std::move(cache_folder)),
      has_f64_(text_property(clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") !=
               std::string::npos),
      options_("-cl-std=CL1.2 -w") {
  if (has_f64_) options_ += " -D TENON_F64_ARITHMETIC";
  // OpenCL lets a quotient be off by 2.5 units in the last place, where CUDA and CPUs round it.
  const auto f32 =
      property<cl_device_fp_config>(clGetDeviceInfo, device, CL_DEVICE_SINGLE_FP_CONFIG);
  if ((f32 & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
    options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
  }
  for (const KernelSource& source : kernel_sources) entries_[source.file];
}

Kernel Programs::create_kernel(gpu::Kernel kernel) {
  const gpu::KernelName& name = gpu::kernel_names[static_cast<std::size_t>(kernel)];
  Kernel result(create(clCreateKernel, "clCreateKernel", program(name.file), name.symbol));
  // Past these limits a launch fails, perhaps with the same code as a fault.
  require_room("work-items in a group", gpu::group_size, largest_group(result.get(), device_));
  require_room(
      "bytes of local memory",
      property<cl_ulong>(clGetKernelWorkGroupInfo, result.get(), device_, CL_KERNEL_LOCAL_MEM_SIZE),
      property<cl_ulong>(clGetDeviceInfo, device_, CL_DEVICE_LOCAL_MEM_SIZE));
  require_room("bytes of arguments", argument_bytes,
               property<std::size_t>(clGetDeviceInfo, device_, CL_DEVICE_MAX_PARAMETER_SIZE));
  return result;
}

cl_program Programs::program(std::string_view file) {
  Entry& entry = entries_.at(file);
  const std::scoped_lock lock(entry.building);
  if (!entry.program) entry.program = load_or_compile(file);
  return entry.program.get();
}

Program Programs::load_or_compile(std::string_view file) const {
  hal::reserve_standard_descriptors();
  const std::string source = source_of(file);
  if (cache_folder_.empty()) return compile(file, source);
  const std::string key = digest(identity_of(device_) + '\n' + options_ + '\n' + source);
  const fs::path path = fs::path(cache_folder_) / (std::string(file) + '-' + key + ".bin");
  if (Program loaded = load(read_entry(path, key))) {
    hal::log(TENON_LOG_DEBUG, "opencl: loaded " + path.string());
    return loaded;
  }
  Program compiled = compile(file, source);
  if (const std::string binary = binary_of(compiled.get(), device_); !binary.empty()) {
    write_entry(path, key, binary);
  }
  return compiled;
}

// Gives no program if there is no binary, or the driver refuses it.
Program Programs::load(const std::string& binary) const {
  if (binary.empty()) return {};
  const std::size_t size = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  Program loaded(clCreateProgramWithBinary(context_, 1, &device_, &size, &bytes, nullptr, nullptr));
  if (!loaded ||
      clBuildProgram(loaded.get(), 1, &device_, options_.c_str(), nullptr, nullptr) != CL_SUCCESS) {
    return {};
  }
  return loaded;
}

Program Programs::compile(std::string_view file, const std::string& source) const {
  hal::log(TENON_LOG_INFO, "opencl: building the program '" + std::string(file) + "'");
  const char* text = source.c_str();
  Program compiled(
      create(clCreateProgramWithSource, "clCreateProgramWithSource", context_, 1, &text, nullptr));
  const cl_int code =
      clBuildProgram(compiled.get(), 1, &device_, options_.c_str(), nullptr, nullptr);
  if (code == CL_BUILD_PROGRAM_FAILURE) {
    hal::decline(
        "the driver cannot build the program '" + std::string(file) + "': " +
        text_property(clGetProgramBuildInfo, compiled.get(), device_, CL_PROGRAM_BUILD_LOG));
  }
  check_allocation(code, "clBuildProgram");
  return compiled;
}

}  // namespace tenon::opencl
