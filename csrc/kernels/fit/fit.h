// The fit of another kernel's first output, a log density, by one of that kernel's primals:
//
//   fit(starts, box, spares, traits, tail, prior_index, prior_rows, the density's other primals...)
//     -> pars, logpdf, converged, errors, covariance, give
//
//   starts (k, p)   the search sets out from each, and keeps the best
//   box    (p, 2)   the bounds; a parameter whose bounds are equal is held
//   spares (s, p)   stand-ins for impossible starts; the first is the model's usual point
//   traits (p, 3)   int32: a Traits for each parameter
//   tail   (t,)     numbers that follow the parameters in the density's primal
//   prior_index, prior_rows   as for add_priors
//   give   (2, m)   the stiffened walls at the maximum, for its derivatives; see walls.h
//
// Its options are an Option each, and then the density's. It has no rule but `value`:
// dualmode/optimize/implicit.py differentiates it.
#pragma once

#include <string_view>

#include "host/registry.h"

namespace dualmode::fit {

void add_kernel_for(std::string_view name, Registered &density);

}  // namespace dualmode::fit
