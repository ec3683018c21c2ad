#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace tenon::detail {

// A seeded order of [0, count) in which any place can be looked up at once. It takes no memory for
// the order, so shuffling a billion examples, or resuming in their midst, costs nothing. Saved
// positions depend on it: it must stay the same on every machine and in every release.
class Permutation {
 public:
  Permutation(std::uint64_t count, std::uint64_t seed, std::uint64_t epoch)
      : count_(count), half_bits_(std::max(3U, (unsigned(std::bit_width(count - 1)) + 1) / 2)) {
    std::uint64_t key = mix(mix(seed) ^ epoch);
    for (std::uint64_t& round_key : keys_) round_key = key = mix(key);
  }

  // A Feistel network permutes the next power of four. Values past `count` go through it again.
  std::uint64_t operator[](std::uint64_t place) const {
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    do {
      for (const std::uint64_t key : keys_) {
        const std::uint64_t low = place & mask;
        place = (low << half_bits_) | ((place >> half_bits_) ^ (mix(low ^ key) & mask));
      }
    } while (place >= count_);
    return place;
  }

 private:
  // One step of SplitMix64.
  static std::uint64_t mix(std::uint64_t value) {
    value += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
  }

  std::uint64_t count_;
  unsigned half_bits_;
  std::array<std::uint64_t, 8> keys_{};
};

}  // namespace tenon::detail
