#pragma once

#include <ATen/Context.h>

#include <tenon/rounding.hpp>

namespace torch_tenon {

// Products round to TF32 once `torch.set_float32_matmul_precision` or `allow_tf32` allows it.
inline tenon::ops::Rounding allowed_rounding() {
  const at::Float32Precision precision =
      at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL);
  return precision == at::Float32Precision::TF32 ? tenon::ops::Rounding::tf32
                                                 : tenon::ops::Rounding::exact;
}

}  // namespace torch_tenon
