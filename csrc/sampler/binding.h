// The samplers' part of dualmode._host: the classes Team and Callbacks.
#pragma once

#include <nanobind/nanobind.h>

namespace dualmode::sampler {

void bind_samplers(nanobind::module_ &module);

}  // namespace dualmode::sampler
