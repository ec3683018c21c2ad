// The kernels' programs, which the driver compiles.
#pragma once

#include <atomic>

#include "driver.hpp"
#include "gpu_kernels/compiler.hpp"

namespace tenon::opencl {

// A program with one kernel.
struct BuiltProgram final : gpu::Kernel {
  BuiltProgram(Program built, std::string function)
      : program(std::move(built)), name(std::move(function)) {}

  opencl::Kernel create_kernel() const;

  Program program;
  std::string name;
};

class Programs final : public gpu::Compiler {
 public:
  Programs(cl_context context, cl_device_id device, gpu::DiskCache cache, bool use_clblast);

  std::optional<gpu::Library> library() override;

  std::atomic<bool> clblast;  // turned off if CLBlast cannot work on this device

 private:
  Compiled compile(const gpu::Source& source) override;
  std::unique_ptr<gpu::Kernel> load(const gpu::Source& source, const std::string& binary) override;
  // Declines if the device cannot run the program's kernel.
  std::unique_ptr<BuiltProgram> checked(Program program, const gpu::Source& source) const;

  cl_context context_;
  cl_device_id device_;
  std::string options_;
};

}  // namespace tenon::opencl
