// A call laid out in device memory, with guard bytes around everything that a kernel is given.
#pragma once

#include "tool/device.hpp"
#include "tool/layout.hpp"

namespace tenon::conform {

// What undefined memory is set to. The first is NaN in every float dtype.
enum class Filler : std::uint16_t { nans = 0x7fc5, numbers = 0x3a5a };

class Launch {
 public:
  // Prepares the kernel and, unless it is declined, allocates. `call` must outlive this object.
  Launch(Device& device, const Call& call, const Arrangement& arrangement = {});
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch();

  // Why the plugin declined; empty if it did not.
  const std::string& declined() const { return kernel_.declined; }
  const Kernel& kernel() const { return kernel_; }
  const tenon_launch& descriptor() const { return launch_; }

  // These use the device's stream and staging buffer. `upload` does not wait, and `download` does.
  void upload(Filler filler = Filler::nans, const tenon_bad_data& record = {});
  void queue(tenon_stream* stream) const;
  // Throws if a byte has changed that the kernel had no right to change.
  Outcome download();

 private:
  // A buffer with guard bytes at both ends.
  struct Region {
    std::string name;
    Buffer buffer;
    std::uint64_t start = 0;    // of the part between the guards
    std::uint64_t bytes = 0;    // of that part
    std::uint64_t staging = 0;  // where its image lies in each half of the staging buffer
    bool written = false;
  };
  struct Operand {
    Shape shape;
    Shape strides;
    tenon_tensor tensor{};
    tenon_operand_type type{};
    int region = -1;
  };

  void prepare();
  void ask_for_workspace();
  void allocate(const Arrangement& arrangement);
  int add_region(std::string_view name, std::uint64_t bytes, bool written);
  // Calls `visit(i, offset)` with each element's byte offset in its buffer.
  template <typename Visit>
  void for_each_element(const Operand& operand, Visit visit) const;

  Device& device_;
  const Call& call_;
  Kernel kernel_;
  std::vector<Operand> operands_;
  std::vector<const tenon_tensor*> tensors_;
  std::vector<Region> regions_;
  int workspace_region_ = -1;
  int status_region_ = -1;
  std::uint64_t image_bytes_ = 0;
  tenon_launch launch_{};
};

}  // namespace tenon::conform
