// What the tests of expressions and of the everyday functions share.
#pragma once

#include "support/devices.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/math.hpp"

namespace tenon::testing {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// Written by make_math_references.py.
inline std::string math_references() { return source_dir() / "tests/ops/data/math.safetensors"; }

class MathTest : public OnEachDevice {
 protected:
  // A vector of any dtype.
  Tensor of(DType dtype, const std::vector<double>& list) const {
    return cast(stream, upload(stream, list, {std::ssize(list)}), dtype);
  }
  Tensor longs(const std::vector<std::int64_t>& list) const {
    return upload(stream, list, {std::ssize(list)});
  }
  // Such as "i32[2] 1 -3".
  std::string shown(const Tensor& tensor) const {
    std::ostringstream text;
    text.precision(17);
    text << dtype_name(tensor.dtype()) << to_string(tensor.shape());
    for (const double value : to_vector<double>(stream, tensor)) text << ' ' << value;
    return text.str();
  }
  std::string error_of(const Tensor& result) const {
    return thrown_by([&] { values(result); });
  }
};

}  // namespace tenon::testing
