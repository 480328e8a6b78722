// The log density, in each build. It exists for T = double and T = dm::Dual<double>.
#pragma once

#include "kernels/statespace/system.h"
#include "simd/builds.h"

namespace dualmode::statespace {

// It is NaN if y's covariance isn't positive definite. `slopes` holds zeros, or is null.
DM_DECLARE(template <class T> double logpdf(const System<const T> &, const System<T> *slopes))

}  // namespace dualmode::statespace
