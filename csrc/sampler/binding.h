#pragma once

#include <nanobind/nanobind.h>

namespace dualmode::sampler {

void bind_chain(nanobind::module_ &module);

}  // namespace dualmode::sampler
