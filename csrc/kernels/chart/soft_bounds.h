// The map of dualmode/density/bounds.py, four entries at a time, with its derivatives by z.
//
// With a = (z - lower) / corner and b = (upper - z) / corner,
//
//   x = z + corner (softplus(-a) - softplus(-b))
//   dx/dz = sigmoid(a) sigmoid(b) (1 - exp(-a - b)), whose last factor is constant.
#pragma once

#include "simd/lanes.h"

namespace dualmode::chart::DM_BUILD {

using namespace simd::DM_BUILD;

// Its derivatives are by z.
struct Softened {
  Lanes x;
  Lanes log_slope;  // without its constant part
  Lanes slope;      // dx
  Lanes tilt;       // d log_slope
  Lanes bend;       // d tilt
};

DM_INLINE Softened soften(Lanes z, Lanes lower, Lanes upper, Lanes corner) {
  const Lanes zero{}, one = splat(1.0), sharpness = 1 / corner;
  const Lanes a = (z - lower) * sharpness, b = (upper - z) * sharpness;
  if (all((a > 37) & (b > 37))) return {z, zero, one, zero, zero};  // exp(-37) is below rounding

  const Mask below = a < 0, above = b < 0;
  const Lanes ea = exp(select(below, a, -a)), eb = exp(select(above, b, -b));
  const Lanes both = (1 + ea) * (1 + eb), inverse = 1 / both;
  const Lanes over_a = (1 + eb) * inverse, over_b = (1 + ea) * inverse;
  const Lanes in_a = select(below, ea, one) * over_a, in_b = select(above, eb, one) * over_b;
  const Lanes out_a = select(below, one, ea) * over_a, out_b = select(above, one, eb) * over_b;
  // log1p, because beyond a bound of 0 this is all of x, however small.
  const Lanes rounding = corner * log1p((ea - eb) * over_b);
  return {.x = select(below, lower, select(above, upper, z)) + rounding,
          .log_slope = select(below, a, zero) + select(above, b, zero) - log(both),
          .slope = in_a * in_b - out_a * out_b,
          .tilt = (out_a - out_b) * sharpness,
          .bend = -(in_a * out_a + in_b * out_b) * sharpness * sharpness};
}

}  // namespace dualmode::chart::DM_BUILD
