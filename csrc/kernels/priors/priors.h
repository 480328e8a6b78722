// The priors of dualmode/density/priors.py with their derivatives, for fits and the native sampler:
//
//   add_priors(x, gradient, index, coefficients)
//     -> their log density, gradient + theirs, and the diagonal of their Hessian
//
// Each entry of `index` has a row of `coefficients`: a Distribution from `power` on. All are
// float64.
#pragma once

namespace dualmode::priors {

struct Distribution {
  double power, rate, log_centre, log_precision, loc, scale, squares, tail;
};

struct Term {
  double value, slope, curvature;
};

Term evaluate(const Distribution &distribution, double x);

void add_kernels();

}  // namespace dualmode::priors
