// A bin's Poisson term with a wall that gives way, as kernels/fit/walls.h defines it.
//
// With u = rate - shift, the best s solves n / s = stiffness (s - u). The term's slope by the rate
// is then that of its explicit parts alone.
#pragma once

#include "kernels/histfactory/terms.h"

namespace dualmode::histfactory::DM_BUILD {

class RelaxedTerm {
 public:
  DM_INLINE RelaxedTerm(double n, double rate, double shift, double stiffness)
      : n_(n), rate_(rate), stiffness_(stiffness) {
    const double u = rate - shift, product = n / stiffness;  // of s and s - u
    root_ = n ? ::sqrt(u * u + 4 * product) : ::fabs(u);
    const double larger = (root_ + ::fabs(u)) / 2, smaller = n ? product / larger : 0;
    s = u > 0 ? larger : smaller;
    push_ = u > 0 ? smaller : larger;
  }

  DM_INLINE Term<double> by_rate() const {
    const double counted = n_ ? n_ * ::log(s / n_) : 0;
    return {counted - (rate_ - n_) - stiffness_ * push_ * push_ / 2, stiffness_ * push_ - 1,
            push_ ? -stiffness_ * push_ / root_ : 0};
  }

  DM_INLINE ByDatum by_datum() const {
    if (s == 0) return {0, 0, root_ ? 1 / root_ : 0};
    const Polygamma gamma = polygamma(n_ + 1);
    return {::log(s) - gamma.digamma, 1 / (stiffness_ * root_ * s) - gamma.trigamma, 1 / root_};
  }

  double s;

 private:
  double n_, rate_, stiffness_, root_, push_;
};

}  // namespace dualmode::histfactory::DM_BUILD
