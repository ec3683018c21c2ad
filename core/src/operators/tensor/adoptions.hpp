// Adopted tensors whose memory overlaps share their stamps and their taint, as views do.
#pragma once

#include <map>
#include <set>

#include "driver/driver.hpp"
#include "operators/tensor/tensor_state.hpp"

namespace tenon::detail {

// Where a device buffer starts. The plugin has an interop table.
Place locate(const Driver& driver, const Driver::Allocation& memory);
// Whether the device's allocator holds any of these bytes. Under the device's lock.
bool is_tenons(const DeviceState& device, const Span& span);

// Under the device's lock. Each storage is adopted and has bytes.
class Adoptions {
 public:
  // Points the storage to the stamps and the taint of its range. If it throws, nothing has changed.
  void add(Storage& storage);
  // Gives the storage stamps of its own again, which hold those of its range.
  void remove(Storage& storage) noexcept;

 private:
  // It grows to hold each adoption that meets it, and lasts as long as any of them.
  struct Range {
    void take(Storage& storage) noexcept;

    std::uint64_t end;
    Stamps stamps;
    SharedTaint bad_data;
    std::set<Storage*> storages;
  };

  std::map<Place, Range> ranges_;  // no two meet
};

}  // namespace tenon::detail
