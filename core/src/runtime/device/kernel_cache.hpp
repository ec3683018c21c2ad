// What a device has prepared, and how it runs each call that it has met. Under its mutex.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "driver/driver.hpp"
#include "tenon/hal/schema.hpp"
#include "tenon/shape.hpp"

namespace tenon::detail {

// The plugin's answer to one signature. It is kept until the device closes.
struct Kernel {
  const hal::Schema* schema;
  tenon_kernel* handle = nullptr;  // null if the plugin declined
  std::uint32_t flags = 0;         // TENON_KERNEL_*
  std::uint32_t written = 0;       // bit i: operand i
  hooks::Name trace_name{};
  std::string refusal;
};

// How to run a valid call with given attributes, dtypes, shapes and strides.
struct Plan {
  enum class Route : std::uint8_t {
    native,
    nothing,     // all that it writes is empty
    contiguous,  // through contiguous copies of the operands that are not
    widened,     // the same, with 16-bit floats as f32
    fallback,
  };

  std::uint64_t key = 0;
  Route route = Route::nothing;
  const Kernel* kernel = nullptr;  // for `native`; for `fallback`, one that holds the refusal
  std::uint64_t workspace_bytes = 0;
};

// A signature's part that is not shapes: operator, attributes, dtypes, ranks and layouts.
struct KernelKind {
  const hal::Schema* schema;
  std::vector<std::int64_t> numbers;
  auto operator<=>(const KernelKind&) const = default;
};

// Each operand's extents; empty where the device does not compile per shape.
using KernelShapes = std::vector<std::vector<std::int64_t>>;

// The schema that stands for a plugin's own operator, as called with certain attributes.
struct OwnSchema {
  std::vector<std::string> names;
  std::vector<hal::OperandSchema> operands;
  std::vector<hal::AttributeSchema> attributes;
  std::vector<hal::ScalarSchema> scalars;
  hal::Schema schema;
};

class KernelCache {
 public:
  // Plans are told apart by a 64-bit hash alone, which is never 0. With at most `capacity / 2` of
  // them, a new call is mistaken for a known one with a chance of about 2^-50.
  const Plan* find_plan(std::uint64_t key) const noexcept {
    for (std::size_t at = key >> shift;; at = (at + 1) % capacity) {
      if (plans_[at].key == key) return &plans_[at];
      if (plans_[at].key == 0) return nullptr;
    }
  }

  void add_plan(const Plan& plan) {
    if (++plan_count_ > capacity / 2) {
      plans_.assign(capacity, Plan{});
      plan_count_ = 1;
    }
    std::size_t at = plan.key >> shift;
    while (plans_[at].key != 0) at = (at + 1) % capacity;
    plans_[at] = plan;
  }

  void close(Driver& driver) noexcept {
    for (const auto& [kind, by_shape] : kernels) {
      for (const auto& [shapes, kernel] : by_shape) {
        if (kernel.handle != nullptr) driver.kernels->release(kernel.handle);
      }
    }
  }

  bool warm = false;
  std::map<KernelKind, std::map<KernelShapes, Kernel>> kernels;
  std::map<std::pair<const hal::Schema*, std::string>, Kernel> declined_launches;
  std::map<std::vector<std::string>, OwnSchema> own_schemas;  // by name and attribute names
  std::set<std::string_view> fallbacks_logged;

 private:
  static constexpr unsigned shift = 64 - 13;
  static constexpr std::size_t capacity = std::size_t{1} << (64 - shift);

  std::vector<Plan> plans_ = std::vector<Plan>(capacity);
  std::size_t plan_count_ = 0;
};

}  // namespace tenon::detail
