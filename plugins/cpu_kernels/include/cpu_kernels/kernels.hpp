// The standard operators, run on the CPU over host memory. Every layout class and every dtype that
// the schemas allow is taken. The same launch on the same data, with the same number of threads,
// gives the same bits wherever the data lies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tenon/hal/kernels.h"

namespace tenon::cpu {

struct Arguments;
struct Implementation;

// An operator with its attributes. Immutable, so any number of threads may run it at once.
class Kernel {
 public:
  // Throws hal::Failure (TENON_UNSUPPORTED) for anything but a known version of a standard
  // operator.
  explicit Kernel(const tenon_signature& signature);

  // The TENON_KERNEL_* flags for `prepare` to give.
  std::uint32_t flags() const;
  // From the launch's shapes alone; 0 without TENON_KERNEL_NEEDS_WORKSPACE.
  std::uint64_t workspace_bytes(const tenon_launch& launch) const;

  // A kernel that applies one function to contiguous operands needs only their addresses and the
  // element count: `function(a, b, out, count, nullptr, 0)` gives the same bits as a Call.
  struct Flat {
    using Function = void (*)(const void*, const void*, void*, std::int64_t, const void*, unsigned);
    Function function = nullptr;     // null if the kernel has no such form
    int a = 0, b = 0, out = 0;       // the numbers of the operands
    std::int64_t most_elements = 0;  // more deserve several threads
  };
  const Flat& flat() const { return flat_; }

 private:
  friend class Call;
  Flat flat_;
  const Implementation* implementation_;
  std::vector<std::int64_t> attributes_;
  std::shared_ptr<const void> prepared_;
};

// The host address of a buffer's first byte.
using AddressOf = std::byte* (*)(tenon_buffer* buffer);

// A copy of a launch with its addresses resolved, to be run later and any number of times. The
// kernel must outlive its runs.
class Call {
 public:
  Call(const Kernel& kernel, const tenon_launch& launch, AddressOf address_of);

  // Does the work before it returns, on several threads if it is large. Throws std::bad_alloc if
  // the host has no memory for scratch.
  void run() const { run_packed(storage_.get()); }

  // The same in the caller's memory: `pack` fills `packed_bytes` bytes, aligned to 8, which must
  // then stay where they are.
  static std::size_t packed_bytes(const tenon_launch& launch);
  static void pack(void* place, const Kernel& kernel, const tenon_launch& launch,
                   AddressOf address_of);
  static void run_packed(const void* place);

 private:
  std::shared_ptr<std::int64_t[]> storage_;
};

}  // namespace tenon::cpu
