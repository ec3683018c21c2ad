// What a plugin supplies so that operators can be prepared: a compiler, and facts about its device.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "gpu_kernels/disk_cache.hpp"

namespace tenon::gpu {

// Every kernel runs on a one-dimensional grid of groups of this many threads.
inline constexpr std::uint32_t group_size = 128;
// No kernel takes more bytes of arguments. This is the least that OpenCL's full profile allows.
inline constexpr std::size_t max_argument_bytes = 1024;

// One variant of a kernel. The same text is CUDA C++, OpenCL C 1.2 and, after a version, GLSL.
struct Source {
  std::string name;  // of its function, such as "tenon_map"
  std::string text;
};

// A plugin derives its loaded kernels from this.
class Kernel {
 public:
  virtual ~Kernel() = default;
};

// The vendor's library of matrix products. Every one takes f32.
struct Library {
  bool takes_16_bits = false;  // a and b in f16 or bf16, with `out` the same or f32
  bool adds_bias = false;
  bool takes_batches = false;  // in one launch
  bool suits_few_rows = false;
  std::uint64_t workspace_bytes = 0;
};

// What a device can run. An operator that needs more is declined.
struct Abilities {
  bool f64 = true;
  int smallest_element = 1;  // the fewest bytes that it can load and store
  int scratch_bytes = 1 << 15;
  // How often one thread may go round all its loops together; 0 for no limit. Mesa's software
  // device ends them silently.
  std::int64_t most_loop_steps = 0;
  // The size of a group whose threads share nothing. On a processor, idle threads take time too.
  int loose_group = group_size;
  // Whether a thread loads several chunks before it uses any. That takes longer to compile.
  bool loads_ahead = false;
  bool tensor_cores = false;  // those of kernels/tensor_cores.h
};

// One device's kernels, each compiled once. Any thread may call. Functions throw hal::Failure.
class Compiler {
 public:
  virtual ~Compiler() = default;

  // From memory, else from the disk, else by compiling. It lives as long as the compiler.
  const Kernel& kernel(const Source& source);

  const Abilities& abilities() const { return abilities_; }
  // Asked when a product is prepared, which then keeps to the answer.
  virtual std::optional<Library> library() = 0;

 protected:
  struct Compiled {
    std::unique_ptr<Kernel> kernel;
    std::string binary;  // empty if there is none to keep
  };

  // `identity` is all but the source that a binary may depend on.
  Compiler(DiskCache cache, std::string identity, const Abilities& abilities = {});

  bool keeps_binaries() const { return cache_.is_on(); }
  virtual Compiled compile(const Source& source) = 0;
  // Null if the driver refuses the binary.
  virtual std::unique_ptr<Kernel> load(const Source& source, const std::string& binary) = 0;

 private:
  struct Entry {
    std::mutex mutex;
    std::unique_ptr<Kernel> kernel;
  };

  DiskCache cache_;
  std::string identity_;
  Abilities abilities_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace tenon::gpu
