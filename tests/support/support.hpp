// What many test programs need.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace tenon::testing {

// The build tree, which has bin/ and lib/. Test programs are in its tests/bin.
inline std::filesystem::path build_dir() {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path().parent_path();
}

// The checkout, by way of a link in the build tree.
inline std::filesystem::path source_dir() { return build_dir() / "tests/source"; }

// The least that a vendor can offer and have every operator run on the device.
inline constexpr const char* general_npusim = "npusim:0,operators=general,one_node_maps=1,f64=0";

// A new folder that is removed with this object.
class TempDir {
 public:
  TempDir() {
    std::string pattern = std::filesystem::temp_directory_path() / "tenon-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
    path_ = pattern;
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

inline std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

inline void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

struct Outcome {
  int status;  // the exit status, or 128 plus the signal
  std::string out;
  std::string err;
};

// Runs a program to its end. Leading "NAME=value" words set its environment.
inline Outcome run(const std::vector<std::string>& words) {
  const auto quote = [](const std::string& word) {
    std::string quoted = " '";
    for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
    return quoted + "'";
  };
  const TempDir dir;
  std::string command = "exec env";
  for (const std::string& word : words) command += quote(word);
  command += " </dev/null >" + quote(dir / "out") + " 2>" + quote(dir / "err");
  const int status = std::system(command.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read_file(dir / "out"),
          read_file(dir / "err")};
}

// The message of what `body` throws, or "nothing was thrown".
template <typename Body>
std::string thrown_by(Body&& body) {
  try {
    body();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace tenon::testing
