// Finding NVIDIA's libraries, which come in a toolkit or in Python's wheels.
#pragma once

#include <filesystem>
#include <string>

namespace tenon::cuda {

struct OpenLibrary {
  void* handle;
  std::filesystem::path path;
};

// Opens lib`name`.so of the build's major version. Throws TENON_UNSUPPORTED with the command that
// installs `package`.
OpenLibrary open_library(const std::string& name, const std::string& package);

}  // namespace tenon::cuda
