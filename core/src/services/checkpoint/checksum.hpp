#pragma once

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
// Redirects the calls below to the widest vectors that this processor has.
#include <xxh_x86dispatch.h>
#endif

#include <cstddef>
#include <cstdint>
#include <span>

namespace tenon::checkpoint {

// XXH3-64, with no seed, of bytes that come in any number of parts.
class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }

  void add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(&state_, bytes.data(), bytes.size());
  }
  std::uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

inline std::uint64_t checksum_of(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace tenon::checkpoint
