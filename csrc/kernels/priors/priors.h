// The priors of dualmode/histfactory/distributions.py, for the native sampler:
//
//   add_priors(x, gradient, index, coefficients) -> their log density, and gradient + theirs
//
// Each entry of `index` has a row of `coefficients`: a Distribution from `power` on. All are
// float64.
#pragma once

namespace dualmode::priors {

void add_kernels();

}  // namespace dualmode::priors
