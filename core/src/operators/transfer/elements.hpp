// Single elements on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "tenon/dtype.hpp"

namespace tenon::detail {

// The bits of `value` as a `dtype`, in the low bytes. Floats round; throws if it fits no other.
std::uint64_t encode_element(double value, DType dtype);

// The element at `bytes`, for people. A packed dtype's bytes are shown as u8.
std::string format_element(const std::byte* bytes, DType dtype);

}  // namespace tenon::detail
