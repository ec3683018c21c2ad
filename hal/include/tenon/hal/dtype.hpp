// Facts about element types, and conversions of the 16-bit floats.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

#include "tenon/hal/base.h"

namespace tenon::hal {

struct DTypeFacts {
  std::string_view name;
  int bits;
};

// Indexed by tenon_dtype.
inline constexpr std::array<DTypeFacts, 23> dtype_facts{{
    {"unknown", 0}, {"bool", 8},    {"u8", 8},      {"i8", 8},          {"u16", 16},
    {"i16", 16},    {"u32", 32},    {"i32", 32},    {"u64", 64},        {"i64", 64},
    {"f16", 16},    {"bf16", 16},   {"f32", 32},    {"f64", 64},        {"c64", 64},
    {"f8_e5m2", 8}, {"f8_e4m3", 8}, {"f8_e8m0", 8}, {"f8_e4m3fnuz", 8}, {"f8_e5m2fnuz", 8},
    {"f4", 4},      {"f6_e2m3", 6}, {"f6_e3m2", 6},
}};

constexpr const DTypeFacts& facts_of(tenon_dtype dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  return dtype_facts[index < dtype_facts.size() ? index : 0];
}

// Bytes in an element; 0 for a packed or unknown type.
constexpr int element_size(tenon_dtype dtype) { return facts_of(dtype).bits / 8; }

constexpr float bf16_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

// Rounds to nearest, ties to even.
constexpr std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<std::uint16_t>((bits >> 16) | 0x40U);
  return static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

constexpr float f16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t rest = bits & 0x7fffU;
  if (rest >= 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | (rest << 13));
  const float magnitude = rest < 0x400U ? static_cast<float>(rest) * 0x1p-24F
                                        : std::bit_cast<float>((rest << 13) + (112U << 23));
  return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(magnitude));
}

// Rounds to nearest, ties to even; too large a value becomes infinity.
constexpr std::uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rest = bits & 0x7fffffffU;
  std::uint32_t result = 0;
  if (rest > 0x7f800000U) {
    result = 0x7e00U;
  } else if (rest >= 0x477ff000U) {  // 65520, halfway past the largest f16
    result = 0x7c00U;
  } else if (rest < 0x38800000U) {  // subnormal: next to 0.5, floats are 2^-24 apart
    result = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0.5F) - 0x3f000000U;
  } else {
    result = (rest - (112U << 23) + 0xfffU + ((rest >> 13) & 1U)) >> 13;
  }
  return static_cast<std::uint16_t>(((bits >> 16) & 0x8000U) | result);
}

}  // namespace tenon::hal
