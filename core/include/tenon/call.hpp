// Calling an operator by name: a plugin's own, or a standard one exactly as its schema has it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tenon/tensor.hpp"

namespace tenon {

namespace detail {
struct PreparedCallState;
}

using Attributes = std::vector<std::pair<std::string, std::int64_t>>;
using Scalar = std::variant<std::int64_t, double>;

// `operands` holds the written ones too, and an empty Tensor for an absent one. A standard
// operator's attribute that is left out has its least value.
TENON_API void call(const Stream& stream, std::string_view name,
                    const std::vector<Tensor>& operands, const Attributes& attributes = {},
                    const std::vector<Scalar>& scalars = {});

// A shared handle to an operator and its attributes, looked up once. For a framework that makes
// the same call many times.
class TENON_API PreparedCall {
 public:
  PreparedCall() = default;
  PreparedCall(const Device& device, std::string_view name, const Attributes& attributes = {});
  explicit operator bool() const noexcept { return state_ != nullptr; }

  // Like `call`, on any stream of the device. Once the device has met these dtypes, shapes and
  // strides, and runs them as they are, it allocates no host memory.
  void operator()(const Stream& stream, std::span<const Tensor> operands,
                  std::span<const Scalar> scalars = {}) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::PreparedCallState> state_;
};

}  // namespace tenon
