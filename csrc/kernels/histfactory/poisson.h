// The continuous Poisson term, split so that nothing cancels at huge counts. With u = rate / n,
//
//   n log(rate) - rate - lgamma(n + 1) = n (log(u) - (u - 1)) + peak(n).
//
// The first part is flat in u at its peak, so the rounding of u costs only |rate - n| ulps.
#pragma once

#include <math.h>

#include "simd/lanes.h"

namespace dualmode::histfactory::DM_BUILD {

constexpr double kStirlingFrom = 16;  // the series below are good to 1e-16 from here
constexpr double kHalfLogTwoPi = 0.91893853320467274178;

// lgamma(n + 1) - (n log(n) - n + log(2 pi n) / 2)
template <class T>
DM_INLINE T stirling_remainder(T n) {
  const T r = 1 / n, r2 = r * r;
  return r * (1. / 12 - r2 * (1. / 360 - r2 * (1. / 1260 - r2 * (1. / 1680 - r2 / 1188))));
}

// The term at rate = n, for 0 <= n < kStirlingFrom. Steps up to where the series holds, because
// libm's lgamma writes to a global.
DM_INLINE double small_peak(double n) {
  if (n == 0) return 0;
  double m = n, rising = 1;
  while (m < kStirlingFrom) rising *= ++m;
  return n * ::log(n) + (m - n) - (m + 0.5) * ::log(m) + ::log(rising) - kHalfLogTwoPi -
         stirling_remainder(m);
}

struct Polygamma {
  double digamma, trigamma;
};

// The first two derivatives of lgamma at x >= 1.
DM_INLINE Polygamma polygamma(double x) {
  double first = 0, second = 0;
  for (; x < kStirlingFrom; x += 1) {
    first -= 1 / x;
    second += 1 / (x * x);
  }
  const double r = 1 / x, r2 = r * r;
  const double odd = 1. / 12 - r2 * (1. / 120 - r2 * (1. / 252 - r2 * (1. / 240 - r2 / 132)));
  const double even = 1. / 6 - r2 * (1. / 30 - r2 * (1. / 42 - r2 * (1. / 30 - r2 * 5 / 66)));
  return {first + ::log(x) - r / 2 - r2 * odd, second + r + r2 / 2 + r * r2 * even};
}

}  // namespace dualmode::histfactory::DM_BUILD
