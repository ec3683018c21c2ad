// Adopted tensors whose memory overlaps share their stamps, so streams order them as they do views.
#pragma once

#include <map>
#include <set>

#include "operators/tensor/tensor_state.hpp"

namespace tenon::detail {

// Under the device's lock. Each storage is adopted and has bytes.
class Adoptions {
 public:
  // Points the storage to the stamps of its range. If it throws, nothing has changed.
  void add(Storage& storage);
  // Gives the storage stamps of its own again, which hold those of its range.
  void remove(Storage& storage) noexcept;

 private:
  // It grows to hold each adoption that meets it, and lasts as long as any of them.
  struct Range {
    std::uint64_t end;
    Stamps stamps;
    std::set<Storage*> storages;
  };

  std::map<Place, Range> ranges_;  // no two meet
};

}  // namespace tenon::detail
