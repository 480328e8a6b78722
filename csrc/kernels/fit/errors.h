// The errors and the covariance at a minimum.
#pragma once

#include "kernels/fit/search.h"

namespace dualmode::fit {

// After Search::measure_curvature. A parameter that is held, or pressed against a bound, has no
// error. One that moves along a direction that the data leave open has an infinite one. Both have
// zeros in the covariance, which is written unless it is null. Empty if there are no errors.
Vector find_errors(Search &search, const Point &minimum, double *covariance);

}  // namespace dualmode::fit
