// What the graph tests share.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "npusim/control.hpp"
#include "tenon/graph.hpp"
#include "tenon/ops.hpp"
#include "tenon/runtime.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The same values on every device, different for each seed.
inline Tensor numbers(const Stream& stream, const Shape& shape, int seed) {
  Tensor tensor = empty(stream, shape);
  std::vector<float> values(tensor.element_count());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>((i * 37 + seed * 101) % 61) / 31 - 1;
  }
  upload_bytes(stream, std::as_bytes(std::span{values}), tensor);
  return tensor;
}

// Runs a test on each plugin that is built: with the graph table, without it, and without kernels.
class OnEachDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const std::string name = GetParam() == "npusim_whole_buffers" ? "npusim" : GetParam();
    if (std::ranges::count(list_devices(), name + ":0") == 0) GTEST_SKIP() << "no " << name;
    if (name == "npusim") simulator_.emplace(GetParam() == name ? "" : "divisible=0");
    device = simulator_ ? simulator_->device() : open_device(name);
    stream = device.create_stream();
  }

  std::vector<float> values(const Tensor& tensor) const { return to_vector<float>(stream, tensor); }

 private:
  std::optional<Simulator> simulator_;

 protected:
  Device device;
  Stream stream;
};

inline auto each_device() {
  return ::testing::Values("cpu", "npusim", "npusim_whole_buffers", "minimal", "opencl");
}
inline std::string device_label(const ::testing::TestParamInfo<std::string>& info) {
  return info.param;
}

}  // namespace tenon::testing
