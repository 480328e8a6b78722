// Kernels whose rules are Python functions, or Numba's compilations of them.
#pragma once

#include <nanobind/nanobind.h>

namespace dualmode {

// Adds `add_python_kernel` and `set_compiled_rule`. dualmode/authoring/bridge.py is the other side.
void bind_python_kernels(nanobind::module_ &module);

}  // namespace dualmode
