// What an operator's code is given.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "parallel.hpp"
#include "tenon/hal/dtype.hpp"
#include "tenon/hal/schema.hpp"

namespace tenon::cpu {

// Evenly spaced elements.
struct Row {
  std::byte* data;
  tenon_dtype dtype;
  Index stride;

  Row from(Index i) const { return {data + i * stride * hal::element_size(dtype), dtype, stride}; }
  bool plain() const { return dtype == TENON_F32 && stride == 1; }
  template <typename T = float>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

struct Operand {
  std::byte* data;
  tenon_dtype dtype;  // 0 for an absent operand
  int rank;
  const Index* shape;
  const Index* strides;

  explicit operator bool() const { return dtype != 0; }

  // The address of the element at these leading indices, the rest being 0.
  template <typename... Indices>
  std::byte* address(Indices... indices) const {
    Index offset = 0;
    [[maybe_unused]] const Index* stride = strides;
    ((offset += indices * *stride++), ...);
    return data + offset * hal::element_size(dtype);
  }
  template <typename T, typename... Indices>
  T& at(Indices... indices) const {
    return *reinterpret_cast<T*>(address(indices...));
  }
  // The last dimension at these leading indices.
  template <typename... Indices>
  Row row(Indices... indices) const {
    return {address(indices...), dtype, shape[rank - 1] == 1 ? 1 : strides[rank - 1]};
  }
};

struct Arguments {
  void (*run)(const Arguments&);
  const Index* attributes;  // in schema order, like the operands and scalars
  const void* prepared;     // what the Implementation's `prepare` gave
  const Operand* operands;
  const tenon_scalar* scalars;
  std::byte* workspace;
  tenon_bad_data* status;

  float real(int index) const { return static_cast<float>(scalars[index].real); }
  Index integer(int index) const { return scalars[index].integer; }

  // Call it outside parallel code, so that the same offender is always noted.
  void note(std::int32_t code, Index row) const {
    if (status != nullptr && status->code == 0) *status = {.code = code, .row = row};
  }
};

struct Implementation {
  std::string_view name;
  void (*run)(const Arguments&);
  // It may decline. The attributes are in schema order.
  std::shared_ptr<const void> (*prepare)(const tenon_signature&, std::span<const Index>) = nullptr;
  std::uint64_t (*workspace_bytes)(const tenon_launch&) = nullptr;
  std::uint32_t version = 1;
};

}  // namespace tenon::cpu
