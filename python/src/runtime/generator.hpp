// Random state: a seed and a counter on the host. Each random operator takes one count.
#pragma once

#include <ATen/core/Generator.h>

#include <optional>

namespace torch_tenon {

using MaybeGenerator = std::optional<at::Generator>;

at::Generator new_generator(c10::DeviceIndex index);
const at::Generator& default_generator(c10::DeviceIndex index);

// The current device's, unless one is given.
at::Generator generator_or_default(const MaybeGenerator& given);

struct RandomState {
  std::int64_t seed;
  std::int64_t counter;
};
// Gives the generator's state, and moves it on.
RandomState take_counts(at::Generator generator, std::uint64_t count);

}  // namespace torch_tenon
