// PyTorch's own checks and results for an operator, from the `meta` step of its structured kernel.
#pragma once

#include <ATen/TensorMeta.h>

#include "dispatch/operands.hpp"

namespace torch_tenon {

template <typename Meta>
class Structured final : public Meta {
 public:
  // New tensors for the results, unless the first is there beforehand.
  std::array<Tensor, 2> results;

  const Tensor& maybe_get_output(int64_t place) override { return results.at(place); }
  void set_output_strided(int64_t place, IntArrayRef sizes, IntArrayRef strides,
                          at::TensorOptions options) override {
    if (results.at(place).defined()) return;
    const ScalarType type = c10::typeMetaToScalarType(options.dtype());
    results[place] =
        strides.empty()
            ? new_tensor(sizes, type,
                         options.memory_format_opt().value_or(at::MemoryFormat::Contiguous))
            : new_strided(sizes, strides, type);
  }
  void set_output_raw_strided(int64_t place, IntArrayRef sizes, IntArrayRef strides,
                              at::TensorOptions options) override {
    set_output_strided(place, sizes, strides, options);
  }
};

template <typename Meta, typename... Given>
std::array<Tensor, 2> results_of(const Given&... arguments) {
  Structured<Meta> call;
  call.meta(arguments...);
  return std::move(call.results);
}

template <typename Meta, typename... Given>
Tensor result_of(const Given&... arguments) {
  return std::move(results_of<Meta>(arguments...)[0]);
}

template <typename Meta, typename... Given>
void check_in_place(const Tensor& self, const Given&... arguments) {
  Structured<Meta> call;
  call.results[0] = self;
  call.meta(self, arguments...);
}

}  // namespace torch_tenon
