// The priors of dualmode/density/priors.py with their derivatives, for fits and the native sampler:
//
//   add_priors(x, gradient, index, coefficients)
//     -> their log density, gradient + theirs, and the diagonal of their Hessian
//
// Each entry of `index` has a row of `coefficients`: a Distribution from `power` on. All are
// float64.
#pragma once

namespace dualmode::priors {

void add_kernels();

}  // namespace dualmode::priors
