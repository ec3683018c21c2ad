#include "libraries.hpp"

#include <cuda.h>
#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <cstdlib>
#include <regex>
#include <vector>

#include "tenon/hal/prepare.hpp"

namespace tenon::cuda {
namespace {

constexpr int major = CUDA_VERSION / 1000;

// A path as a pattern that matches only itself.
std::string literally(const std::string& path) {
  return std::regex_replace(path, std::regex(R"([[\]*?\\])"), R"(\$&)");
}

// Patterns for the folders that are tried after the loader's own.
std::vector<std::string> folders() {
  std::vector<std::string> all;
  // In a wheel this plugin lies in tenon/lib/tenon/plugins, beside NVIDIA's packages.
  if (Dl_info self{}; dladdr(&major, &self) != 0) {
    all.push_back(literally(std::filesystem::path(self.dli_fname).parent_path()) +
                  "/../../../../nvidia/*/lib");
  }
  for (const auto& [variable, below] :
       {std::pair{"CUDA_HOME", "/lib*"},
        {"VIRTUAL_ENV", "/lib/python3*/site-packages/nvidia/*/lib"},
        {"CONDA_PREFIX", "/lib/python3*/site-packages/nvidia/*/lib"},
        {"CONDA_PREFIX", "/lib"},
        {"HOME", "/.local/lib/python3*/site-packages/nvidia/*/lib"}}) {
    const char* const value = std::getenv(variable);
    if (value != nullptr && *value == '/') all.push_back(literally(value) + below);
  }
  all.insert(all.end(),
             {"/usr/local/lib/python3*/*-packages/nvidia/*/lib", "/usr/local/cuda*/lib64"});
  return all;
}

std::vector<std::string> matches(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

}  // namespace

OpenLibrary open_library(const std::string& name, const std::string& package) {
  const std::string file = "lib" + name + ".so." + std::to_string(major);
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  const std::string reason = handle == nullptr ? dlerror() : "";
  // A library that the loader finds but cannot open is not passed over.
  const bool is_missing = reason.starts_with(file + ':');
  for (const std::string& folder : is_missing ? folders() : std::vector<std::string>()) {
    for (const std::string& path : matches((folder + '/').append(file))) {
      if (handle == nullptr) handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    }
  }
  if (handle == nullptr) {
    const std::string version = std::to_string(major);
    hal::decline(reason + "; install it with: pip install '" + package +
                 (major == 12 ? "-cu12" : "==" + version + ".*") + "'");
  }
  link_map* map = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  const std::filesystem::path path = std::filesystem::weakly_canonical(map->l_name);
  // NVRTC opens a library of its own by name, which is then found if it is loaded already.
  for (const std::string& part :
       matches(literally(path.parent_path()) + "/lib" + name + "-builtins.so.*")) {
    dlopen(part.c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  return {handle, path};
}

}  // namespace tenon::cuda
