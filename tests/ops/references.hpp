// PyTorch's results, as make_references.py saved them.
#pragma once

#include "support/devices.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/training.hpp"

namespace tenon::testing {

inline NamedTensors load_references(const Stream& stream) {
  return load(stream, source_dir() / "tests/ops/data/losses.safetensors");
}

inline const std::map<std::string, ops::LossReduction> reductions{
    {"none", ops::LossReduction::none},
    {"sum", ops::LossReduction::sum},
    {"mean", ops::LossReduction::mean}};

}  // namespace tenon::testing
