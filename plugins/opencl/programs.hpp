// The kernels' programs: built on first use, and kept on disk.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "driver.hpp"
#include "gpu_kernels/planner.hpp"

namespace tenon::opencl {

// Where programs are kept unless an option says otherwise; empty if the user has no such place.
std::string default_cache_folder();

// One device's programs. Any thread may call.
class Programs {
 public:
  // With an empty `cache_folder`, nothing is read from disk or written to it.
  Programs(cl_context context, cl_device_id device, std::string cache_folder);

  bool has_f64() const { return has_f64_; }

  // A new kernel object, after building its program if need be. Declines if the device cannot
  // build or run it.
  Kernel create_kernel(gpu::Kernel kernel);

 private:
  struct Entry {
    std::mutex building;
    Program program;
  };

  cl_program program(std::string_view file);
  Program load_or_compile(std::string_view file) const;
  Program load(const std::string& binary) const;
  Program compile(std::string_view file, const std::string& source) const;

  cl_context context_;
  cl_device_id device_;
  std::string cache_folder_;
  bool has_f64_;
  std::string options_;
  std::map<std::string_view, Entry> entries_;  // the keys never change
};

}  // namespace tenon::opencl
