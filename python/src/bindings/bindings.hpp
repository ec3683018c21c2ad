// The parts of the module tenon._C. Its users go through the package's Python modules.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include "runtime/errors.hpp"

namespace torch_tenon {

void bind_checkpoints(pybind11::module_& module);
void bind_graphs(pybind11::module_& module);
void bind_python_kernels(pybind11::module_& module);
void bind_operators(pybind11::module_& module);
void bind_sharing(pybind11::module_& module);

using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;

}  // namespace torch_tenon
