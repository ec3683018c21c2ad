#pragma once

#include <map>
#include <string>
#include <vector>

#include "tenon/loader.hpp"

namespace tenon::detail {

struct BatchState {
  Device device;
  std::int64_t position = 0;
  std::int64_t epoch = 0;
  std::int64_t rows = 0;
  std::vector<std::int64_t> global_indices;
  std::span<const std::int64_t> indices;              // a part of `global_indices`
  std::map<std::string, Tensor, std::less<>> fields;  // pinned at first, then on the device
  Tensor mask;
};

}  // namespace tenon::detail
