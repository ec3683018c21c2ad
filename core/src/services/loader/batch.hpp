#pragma once

#include <string>
#include <vector>

#include "tenon/loader.hpp"

namespace tenon::detail {

struct BatchState {
  struct Field {
    std::string name;
    Tensor tensor;  // pinned while the source fills it, then on the device
  };

  Device device;
  std::int64_t position = 0;
  std::int64_t epoch = 0;
  std::int64_t rows = 0;
  std::vector<std::int64_t> global_indices;
  std::span<const std::int64_t> indices;  // a part of `global_indices`
  std::vector<Field> fields;
  Tensor mask;
};

}  // namespace tenon::detail
