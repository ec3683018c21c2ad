#include "operators/transfer/elements.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/fail.hpp"
#include "tenon/hal/dtype.hpp"

namespace tenon::detail {
namespace {

bool is_signed(DType dtype) {
  return dtype == DType::i8 || dtype == DType::i16 || dtype == DType::i32 || dtype == DType::i64;
}

bool is_float8(DType dtype) { return dtype >= DType::f8_e5m2 && dtype <= DType::f8_e5m2fnuz; }

double decode_float8(unsigned byte, DType dtype) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  if (dtype == DType::f8_e5m2) return hal::f16_to_float(static_cast<std::uint16_t>(byte << 8));
  if (dtype == DType::f8_e8m0)
    return byte == 0xff ? nan : std::ldexp(1.0, static_cast<int>(byte) - 127);
  if (dtype == DType::f8_e4m3 ? (byte & 0x7fU) == 0x7f : byte == 0x80) return nan;
  const int fraction_bits = dtype == DType::f8_e5m2fnuz ? 2 : 3;
  const int bias = dtype == DType::f8_e4m3 ? 7 : dtype == DType::f8_e4m3fnuz ? 8 : 16;
  const auto exponent = static_cast<int>((byte & 0x7fU) >> fraction_bits);
  const unsigned fraction = byte & ((1U << fraction_bits) - 1);
  const double magnitude = std::ldexp(exponent == 0 ? fraction : fraction + (1U << fraction_bits),
                                      std::max(exponent, 1) - bias - fraction_bits);
  return byte >= 0x80 ? -magnitude : magnitude;
}

// The nearest of the 256 values, ties to the even one.
unsigned encode_float8(double value, DType dtype) {
  constexpr double beyond_all = 0x1p128;
  const double wanted =
      dtype == DType::f8_e8m0 ? std::min(value, beyond_all) : std::clamp(value, -65536.0, 65536.0);
  unsigned best = 0;
  for (unsigned byte = 0; byte < 256; ++byte) {
    const double candidate = decode_float8(byte, dtype);
    if (std::isnan(value) ? std::isnan(candidate) : candidate == value) return byte;
    const double error = std::abs(candidate - wanted);
    const double best_error = std::abs(decode_float8(best, dtype) - wanted);
    if (error < best_error || (error == best_error && byte % 2 < best % 2)) best = byte;
  }
  return best;
}

template <typename Number>
std::string shortest(Number value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

float low_float(std::uint64_t bits) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
}

}  // namespace

std::uint64_t encode_element(double value, DType dtype) {
  const auto single = static_cast<float>(value);
  if (dtype == DType::f16) return hal::float_to_f16(single);
  if (dtype == DType::bf16) return hal::float_to_bf16(single);
  if (dtype == DType::f32 || dtype == DType::c64) return std::bit_cast<std::uint32_t>(single);
  if (dtype == DType::f64) return std::bit_cast<std::uint64_t>(value);
  if (is_float8(dtype)) return encode_float8(value, dtype);
  if (dtype_bits(dtype) < 8 && value != 0)
    refuse("a tensor of ", dtype, " can be filled with 0 only");
  const int bits = dtype == DType::boolean ? 1 : dtype_bits(dtype) - (is_signed(dtype) ? 1 : 0);
  const double bound = std::ldexp(1.0, bits);
  if (value != std::trunc(value) || value >= bound || value < (is_signed(dtype) ? -bound : 0)) {
    refuse("the value ", shortest(value), " does not fit ", dtype);
  }
  return value < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(value))
                   : static_cast<std::uint64_t>(value);
}

std::string format_element(const std::byte* bytes, DType dtype) {
  const int width = std::max(dtype_bits(dtype), 8);
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes, static_cast<std::size_t>(width / 8));
  if (dtype == DType::boolean) return bits != 0 ? "true" : "false";
  if (dtype == DType::f16) return shortest(hal::f16_to_float(static_cast<std::uint16_t>(bits)));
  if (dtype == DType::bf16) return shortest(hal::bf16_to_float(static_cast<std::uint16_t>(bits)));
  if (dtype == DType::f32) return shortest(low_float(bits));
  if (dtype == DType::f64) return shortest(std::bit_cast<double>(bits));
  if (dtype == DType::c64) {
    const float imaginary = low_float(bits >> 32);
    return shortest(low_float(bits)) + (std::signbit(imaginary) ? "" : "+") + shortest(imaginary) +
           "i";
  }
  if (is_float8(dtype)) return shortest(decode_float8(static_cast<unsigned>(bits), dtype));
  if (!is_signed(dtype)) return shortest(bits);
  return shortest(static_cast<std::int64_t>(bits << (64 - width)) >> (64 - width));
}

}  // namespace tenon::detail
