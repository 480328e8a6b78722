// The kernels that ship with dualmode: one line each.
#pragma once

#include "kernels/chart/chart.h"
#include "kernels/gp/gp.h"
#include "kernels/histfactory/histfactory.h"
#include "kernels/priors/priors.h"
#include "kernels/products/products.h"
#include "kernels/statespace/statespace.h"

namespace dualmode {

inline void add_builtin_kernels() {
  chart::add_kernels();
  gp::add_kernels();
  histfactory::add_kernels();
  priors::add_kernels();
  products::add_kernels();
  statespace::add_kernels();
}

}  // namespace dualmode
