#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string_view>

namespace tenon::testing {

// Writes a file in a folder of this process's own, and gives its path.
inline std::filesystem::path scratch_file(const char* name, std::string_view bytes) {
  static const struct Folder {
    Folder() { std::filesystem::create_directory(path); }
    ~Folder() { std::filesystem::remove_all(path); }
    std::filesystem::path path =
        std::filesystem::temp_directory_path() / ("tenon-fuzz-" + std::to_string(getpid()));
  } folder;
  std::filesystem::remove(folder.path / name);
  std::ofstream(folder.path / name, std::ios::binary) << bytes;
  return folder.path / name;
}

}  // namespace tenon::testing
