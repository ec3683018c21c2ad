// Building messages, and throwing them.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "tenon/dtype.hpp"
#include "tenon/error.hpp"
#include "tenon/shape.hpp"

namespace tenon::detail {

// A size that is shown as "1.5 MiB".
struct Bytes {
  std::uint64_t count;
};

void append(std::string& text, std::string_view part);
void append(std::string& text, Bytes bytes);
void append(std::string& text, DType dtype);
void append(std::string& text, const Shape& shape);
void append(std::string& text, std::integral auto number) { text += std::to_string(number); }

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, concat(parts...));
}

// In place of std::bad_alloc. It may come from the middle of any work, so nothing tries that again.
struct HostMemoryError : Error {
  HostMemoryError() : Error(ErrorCode::out_of_memory, "the host is out of memory") {}
};
[[noreturn]] void fail_for_host_memory();

// Throws ErrorCode::invalid_argument.
template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(ErrorCode::invalid_argument, parts...);
}

// "a, b and c"
template <typename Range>
std::string listed(const Range& items) {
  std::string text;
  std::size_t left = std::size(items);
  for (const auto& item : items) {
    append(text, item);
    if (--left > 0) text += left == 1 ? " and " : ", ";
  }
  return text;
}

}  // namespace tenon::detail
