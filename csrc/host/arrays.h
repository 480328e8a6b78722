// NumPy arrays as a call's buffers.
#pragma once

#include <nanobind/ndarray.h>

#include "host/frame.h"
#include "host/registry.h"

namespace dualmode {

using Operand = nanobind::ndarray<nanobind::ro, nanobind::c_contig, nanobind::device::cpu>;
using Result = nanobind::ndarray<nanobind::c_contig, nanobind::device::cpu>;

// The operands and then the results. Frame checks them.
std::vector<Buffer> buffers_of(const std::vector<Operand> &operands,
                               const std::vector<Result> &results);

// The kernel of this name. Throws std::invalid_argument if there is none.
Registered &named(const std::string &name);

}  // namespace dualmode
