#include "common/digest.hpp"

#include <xxhash.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>

#include "tenon/error.hpp"

namespace tenon::examples {
namespace {

std::string hexadecimal(XXH128_hash_t hash) {
  std::array<char, 33> text{};
  std::snprintf(text.data(), text.size(), "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
  return text.data();
}

}  // namespace

std::string digest(std::string_view bytes) {
  return hexadecimal(XXH3_128bits(bytes.data(), bytes.size()));
}

std::string digest_of_file(const std::filesystem::path& path) {
  if (exists(path) && !is_regular_file(path)) {
    throw Error(ErrorCode::invalid_argument,
                path.string() + " is not a regular file, and training reads it more than once");
  }
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_128bits_reset(state.get());
  std::ifstream file(path, std::ios::binary);
  for (std::array<char, 1 << 16> bytes{}; !file.eof();) {
    if (!file.read(bytes.data(), bytes.size()) && !file.eof()) {
      throw Error(ErrorCode::io, "cannot read " + path.string() + ": " + std::strerror(errno));
    }
    XXH3_128bits_update(state.get(), bytes.data(), file.gcount());
  }
  return hexadecimal(XXH3_128bits_digest(state.get()));
}

std::string digest_of_state_1(std::string_view bytes) {
  std::uint32_t hash = 2166136261;  // FNV-1a
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 16777619;
  return std::to_string(hash);
}

}  // namespace tenon::examples
