// What the checkpoint tests share.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "support/devices.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/runtime.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

inline constexpr std::int64_t mib = 1 << 20;

inline Stream cpu_stream() { return open_device("cpu:0").create_stream(); }

// Its plugin has no storage table.
inline Stream minimal_stream() {
  if (!has_device("minimal:0")) load_plugin(test_plugin_dir() / "libtenon_minimal.so");
  return open_device("minimal:0").create_stream();
}

// The first device of each plugin that has one here.
inline std::vector<std::string> one_device_per_plugin() {
  minimal_stream();
  std::vector<std::string> names = list_devices();
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(":0"); });
  return names;
}

inline Tensor random_bits(const Stream& stream, const Shape& shape, DType dtype, unsigned seed) {
  Tensor tensor = empty(stream, shape, dtype);
  // A prime length, so that no two blocks or rows are alike.
  std::string pattern(std::min<std::uint64_t>(tensor.byte_count(), 10'007), '\0');
  std::mt19937 random(seed);
  for (char& byte : pattern)
    byte = static_cast<char>(random() & (dtype == DType::boolean ? 1 : 255));
  std::string bytes;
  while (bytes.size() < tensor.byte_count()) bytes += pattern;
  upload_bytes(stream, std::as_bytes(std::span{bytes}).first(tensor.byte_count()), tensor);
  return tensor;
}

inline std::string bytes_of(const Stream& stream, const Tensor& tensor) {
  std::string bytes(tensor.byte_count(), '\0');
  download_bytes(stream, tensor, std::as_writable_bytes(std::span{bytes}));
  return bytes;
}

// Each tensor's dtype, shape and a hash of its bits: short enough for a failure to print.
using Contents = std::map<std::string, std::string>;

inline Contents contents_of(const Stream& stream, const NamedTensors& tensors) {
  Contents contents;
  for (const auto& [name, tensor] : tensors) {
    contents[name] = std::string(dtype_name(tensor.dtype())) + to_string(tensor.shape()) +
                     std::to_string(std::hash<std::string>{}(bytes_of(stream, tensor)));
  }
  return contents;
}

inline Contents contents_at(const Stream& stream, const std::string& path) {
  return contents_of(stream, load(stream, path));
}

// With shards of 100 bytes, each of its tensors has its own.
inline NamedTensors small_model(const Stream& stream, unsigned seed) {
  return {{"bias", random_bits(stream, {40}, DType::bf16, seed)},
          {"ids", random_bits(stream, {3, 4}, DType::i64, seed + 1)},
          {"weight", random_bits(stream, {5, 6}, DType::f32, seed + 2)}};
}

inline SaveOptions small_shards_for(const std::string& path) {
  return path.ends_with(".index.json") ? SaveOptions().shard_bytes(100) : SaveOptions();
}

inline std::vector<std::string> files_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

// A negative position counts from the end.
inline void flip_bit(const std::string& path, std::int64_t position, int bit = 0) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const auto from = position < 0 ? std::ios::end : std::ios::beg;
  const int byte = file.seekg(position, from).get();
  file.seekp(position, from).put(static_cast<char>(byte ^ (1 << bit)));
}

inline std::string safetensors_file(const std::string& json, const std::string& data = {}) {
  const std::uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + json + data;
}

}  // namespace tenon::testing
