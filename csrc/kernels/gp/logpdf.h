// The log density, in each build. It exists for T = double and T = dm::Dual<double>.
#pragma once

#include "kernels/gp/term.h"
#include "simd/builds.h"

namespace dualmode::gp {

// In order of time. `diag_step` is 0 if all points share one entry of `diag`, and otherwise 1.
template <class T>
struct Series {
  const T *t, *y, *diag;
  int64_t size, diag_step;
};

// They start as zeros. Those that nobody wants, other than the parameters', may be null.
template <class T>
struct Slopes {
  T *parameters, *t, *y, *diag;
};

// It is NaN if the covariance matrix isn't positive definite. `slopes` may be null.
DM_DECLARE(template <class T>
           double logpdf(const Term &, const T *parameters, const Series<T> &, const Slopes<T> *))

}  // namespace dualmode::gp
