// Running a test on every plugin that is built, and comparing its numbers. Link npusim_control.
//
//   using Head = OnEachDevice;
//   TEST_P(Head, Works) { ...stream... }
//   INSTANTIATE_TEST_SUITE_P(On, Head, each_device(), device_label);
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "npusim/control.hpp"
#include "tenon/runtime.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {

inline bool has_device(const std::string& name) {
  return std::ranges::count(list_devices(), name) > 0;
}

// Holds the plugins that are built for the tests and not offered as devices.
inline std::filesystem::path test_plugin_dir() { return build_dir() / "tests/plugins"; }

class OnEachDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const std::string plugin = GetParam().substr(0, GetParam().find('_'));
    if (plugin == "minimal" && !has_device("minimal:0")) {
      load_plugin(test_plugin_dir() / "libtenon_minimal.so");
    }
    if (!has_device(plugin + ":0")) GTEST_SKIP() << "there is no " << plugin << " device here";
    if (plugin == "npusim") {
      simulator.emplace(GetParam() == plugin ? "" : "generation=1,divisible=0");
    }
    device = simulator ? simulator->device() : open_device(plugin);
    stream = device.create_stream();
  }

  std::vector<float> values(const Tensor& tensor) const { return to_vector<float>(stream, tensor); }

  std::optional<Simulator> simulator;
  Device device;
  Stream stream;
};

inline auto each_device() {
  return ::testing::Values("cpu", "npusim", "npusim_generation_1", "minimal", "opencl", "cuda");
}

// For suites with so many kernels that PoCL takes minutes: `opencl` is then left to a Long one.
inline auto each_quick_device() {
  return ::testing::Values("cpu", "npusim", "npusim_generation_1", "minimal", "cuda");
}

inline std::string device_label(const ::testing::TestParamInfo<std::string>& info) {
  return info.param;
}

// Uniform in [-1, 1), and the same on every device.
inline Tensor random_tensor(const Stream& stream, const Shape& shape, unsigned seed) {
  Tensor tensor = empty(stream, shape);
  std::mt19937 generator(seed);
  std::vector<float> values(tensor.element_count());
  for (float& value : values) value = static_cast<float>(generator() >> 8) / (1 << 23) - 1;
  upload_bytes(stream, std::as_bytes(std::span{values}), tensor);
  return tensor;
}

// The largest difference over the largest reference value; infinite for NaN or another length.
inline double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double difference = 0;
  double largest = 1e-30;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i] - expected[i])) return INFINITY;
    difference = std::max<double>(difference, std::abs(actual[i] - expected[i]));
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  return difference / largest;
}

}  // namespace tenon::testing
