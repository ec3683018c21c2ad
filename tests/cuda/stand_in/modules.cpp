// The stand-in's modules and launches.
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>

#include "grid.hpp"
#include "machine.hpp"

namespace stand_in {
namespace {

// What the stand-in for NVRTC has compiled. It has one function, whose handle is the module's.
struct Module : Object {
  explicit Module(const void* image) {
    Elf64_Ehdr header{};
    if (std::memcmp(image, ELFMAG, SELFMAG) == 0) std::memcpy(&header, image, sizeof header);
    if (header.e_type != ET_DYN) throw CUDA_ERROR_INVALID_IMAGE;
    std::string path = std::filesystem::temp_directory_path() / "stand-in-XXXXXX";
    close(mkstemp(path.data()));
    const auto size = static_cast<std::streamsize>(header.e_shoff) +
                      std::streamsize{header.e_shnum} * header.e_shentsize;
    std::ofstream(path, std::ios::binary).write(static_cast<const char*>(image), size);
    library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    std::filesystem::remove(path);
    if (library == nullptr) demand(false, dlerror());
    kernel = static_cast<StandInKernel*>(dlsym(library, "stand_in_kernel"));
    demand(kernel->shared_end - kernel->shared_begin <= 48 << 10, "too much shared memory");
  }
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module() override { dlclose(library); }

  void* library;
  StandInKernel* kernel;
  std::string name;
};

// An argument as it was at the launch.
struct Argument {
  std::vector<std::uint64_t> words;
  std::optional<Range> memory;
};

}  // namespace
}  // namespace stand_in

using namespace stand_in;

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return enter(__func__, Needs::no_capture,
               [&] { *handle = static_cast<CUmodule>(add(std::make_shared<Module>(image))); });
}

CUresult cuModuleUnload(CUmodule module) {
  return enter(__func__, Needs::no_capture, [&] { destroy<Module>(module); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return enter(__func__, Needs::context, [&] {
    const auto module = find<Module>(handle);
    count_creation();
    if (dlsym(module->library, name) == nullptr) throw CUDA_ERROR_NOT_FOUND;
    module->name = name;
    *function = reinterpret_cast<CUfunction>(handle);
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return enter(__func__, Needs::context, [&] {
    const auto module = find<Module>(handle);
    const StandInKernel& kernel = *module->kernel;
    demand(grid_x >= 1 && grid_x <= INT32_MAX, "the grid is out of range");
    demand(block_x >= 1 && block_x <= kernel.max_threads, "the block is out of range");
    demand(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && shared_bytes == 0,
           "the stand-in has one dimension, and only static shared memory");
    demand(parameters != nullptr && extra == nullptr, "parameters must come in one of two ways");
    std::vector<Argument> arguments(kernel.count);
    for (unsigned i = 0; i < kernel.count; ++i) {
      const unsigned size = kernel.sizes[i] == 0 ? sizeof(CUdeviceptr) : kernel.sizes[i];
      std::vector<std::uint64_t>& words = arguments[i].words;
      words.resize((size + 7) / 8);
      std::memcpy(words.data(), parameters[i], size);
      if (kernel.sizes[i] == 0 && words[0] != 0) arguments[i].memory.emplace(words[0], 0);
    }
    machine().launches.push_back(module->name);
    submit(find<Stream>(stream), [=, loaded = std::weak_ptr(module)]() mutable {
      demand(!loaded.expired(), "a kernel runs after its module was unloaded");
      std::vector<void*> places;
      for (auto& [words, memory] : arguments) {
        if (memory) words[0] = reinterpret_cast<std::uint64_t>(memory->data());
        places.push_back(words.data());
      }
      run_grid(*loaded.lock()->kernel, grid_x, block_x, places.data());
    });
  });
}

// Kernels run one after another here, whether or not they may start early.
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** parameters,
                          void** extra) {
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    demand(attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
               machine().compute_capability >= 90,
           "the stand-in knows one attribute of a launch, from compute capability 9.0 on");
  }
  return cuLaunchKernel(handle, config->gridDimX, config->gridDimY, config->gridDimZ,
                        config->blockDimX, config->blockDimY, config->blockDimZ,
                        config->sharedMemBytes, config->hStream, parameters, extra);
}
