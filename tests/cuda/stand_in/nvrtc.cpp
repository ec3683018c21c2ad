// The stand-in for NVRTC. It compiles CUDA source with the host's compiler, and gives the shared
// library in place of machine code. A misaligned access traps, as it does on a GPU.
#include <fcntl.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "machine.hpp"

// NOLINTNEXTLINE(readability-identifier-naming,bugprone-reserved-identifier): nvrtc.h names it
struct _nvrtcProgram {
  std::string source, log, library;
  bool is_for_a_real_architecture = false;
};

namespace {

constexpr int architectures[]{75, 80, 86, 89, 90, 100, 120};
constexpr char prelude[] =
#include "cuda_on_host.inc"
    ;

std::string contents(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

// STAND_IN_BREAK=OLD=>NEW
std::string broken(std::string source) {
  const char* const change = std::getenv("STAND_IN_BREAK");
  const std::string_view text = change == nullptr ? "" : change;
  const std::size_t arrow = text.find("=>");
  const std::size_t at = text.empty() ? std::string::npos : source.find(text.substr(0, arrow));
  return at == std::string::npos ? source : source.replace(at, arrow, text.substr(arrow + 2));
}

bool run_compiler(const std::filesystem::path& folder) {
  std::vector<std::string> words{STAND_IN_COMPILER,
                                 "-std=c++20",
                                 "-O1",
                                 "-w",
                                 "-pipe",
                                 "-shared",
                                 "-fPIC",
                                 "-nostdlib",
                                 "-s",
                                 "-fno-exceptions",
                                 "-fno-strict-aliasing",
                                 "-ffp-contract=off",
                                 "-fno-math-errno",
                                 "-fsanitize=alignment",
                                 "-fsanitize-undefined-trap-on-error",
                                 "-D__CUDACC__",
                                 folder / "kernel.cpp",
                                 "-o",
                                 folder / "kernel.so",
                                 STAND_IN_DRIVER,
                                 "-lm",
                                 "-lc"};
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 2, (folder / "log").c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  int status = -1;
  if (posix_spawn(&child, pointers[0], &actions, nullptr, pointers.data(), environ) == 0) {
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
  }
  posix_spawn_file_actions_destroy(&actions);
  return status == 0;
}

nvrtcResult size_of(const std::string& bytes, size_t* size) {
  *size = bytes.size();
  return NVRTC_SUCCESS;
}

nvrtcResult copy_of(const std::string& bytes, char* place) {
  bytes.copy(place, bytes.size());
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = CUDA_VERSION / 1000;
  *minor = 0;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "an error of the stand-in"; }

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(architectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* all) {
  std::ranges::copy(architectures, all);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/,
                               int headers, const char* const* /*texts*/,
                               const char* const* /*names*/) {
  stand_in::demand(headers == 0, "the stand-in takes no headers");
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  stand_in::enter(__func__, stand_in::Needs::nothing, [] {});
  const std::vector<std::string> given(options, options + count);
  stand_in::demand(std::ranges::count(given, "--fmad=false") == 1,
                   "the stand-in does not fuse products with sums, as NVRTC would");
  program->is_for_a_real_architecture = std::ranges::any_of(architectures, [&](int each) {
    return std::ranges::count(given, "-arch=sm_" + std::to_string(each)) == 1;
  });
  std::string folder = std::filesystem::temp_directory_path() / "stand-in-XXXXXX";
  stand_in::demand(mkdtemp(folder.data()) != nullptr, "cannot make a temporary folder");
  std::ofstream(folder + "/kernel.cpp")
      << prelude << broken(program->source) << "STAND_IN_EXPORT\n";
  const bool compiled = run_compiler(folder);
  program->log = contents(folder + "/log");
  program->library = contents(folder + "/kernel.so");
  std::filesystem::remove_all(folder);
  return compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return size_of(program->log, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return copy_of(program->log, log);
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return size_of(program->library, size);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) { return copy_of(program->library, ptx); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return size_of(program->is_for_a_real_architecture ? program->library : "", size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  return copy_of(program->library, cubin);
}
