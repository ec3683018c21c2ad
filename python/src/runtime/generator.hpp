// Random state: a seed and a counter on the host. Each random operator takes one count.
#pragma once

#include <ATen/core/Generator.h>

#include <optional>

namespace torch_tenon {

using MaybeGenerator = std::optional<at::Generator>;

at::Generator new_generator(c10::DeviceIndex index);
const at::Generator& default_generator(c10::DeviceIndex index);

struct Draw {
  std::int64_t seed;
  std::int64_t counter;
};
// From the current device's generator, unless one is given.
Draw next_draw(const MaybeGenerator& given = {});

}  // namespace torch_tenon
