// How a modifier varies with its parameter: a value and its first two derivatives.
#pragma once

#include "kernels/histfactory/table.h"
#include "simd/lanes.h"

namespace dualmode::histfactory::DM_BUILD {

using namespace simd::DM_BUILD;

template <class T>
struct Curve {
  T value, slope, curvature;
};

// A histosys shifts a yield by odd * alpha + even * bend(alpha), with bend(+-1) = 1.
DM_INLINE Curve<Lanes> bend(int64_t code, Lanes a) {
  const Lanes zero{}, one = splat(1.0), a2 = a * a;
  const Lanes sign = select(a > 0, one, -one);  // at code0's kink, the lower side, as in pyhf
  if (code == kCode4p)
    return {select(a2 < 1, a2 * (15 + a2 * (3 * a2 - 10)) / 8, sign * a),
            select(a2 < 1, a * (15 + a2 * (9 * a2 - 20)) / 4, sign),
            select(a2 < 1, (15 + a2 * (45 * a2 - 60)) / 4, zero)};
  if (code == kCode2)
    return {select(a2 <= 1, a2, 2 * sign * a - 1), select(a2 <= 1, 2 * a, 2 * sign),
            select(a2 <= 1, 2 * one, zero)};
  return {sign * a, sign, zero};
}

// Whether a normsys factor is the polynomial below. Otherwise it is exp(alpha * log_slopes).
DM_INLINE bool is_polynomial(int64_t code, double a) { return (code == kCode4) & (a * a < 1); }

// log(hi) or -log(lo) per entry. Under code1, `polynomial` starts with the slopes to use at 0.
DM_INLINE const double *log_slopes(const Table &table, double a) {
  const double *sides[] = {table.down, table.polynomial, table.up};  // a branch would be a guess
  return sides[1 + (a > 0) - (a < 0)];
}

// 1 + c[0] a + ... + c[5] a^6 by Horner's rule, which gives the derivatives along the way.
DM_INLINE Curve<Lanes> sextic(const double *coefficients, Lanes a) {
  const Lanes *c = lanes(coefficients);
  Lanes value = c[5] * a + c[4], slope = c[5] * a + value, half = c[5] * a + slope;
  value = value * a + c[3];
  for (int k = 2; k >= 1; --k) {
    slope = slope * a + value;
    half = half * a + slope;
    value = value * a + c[k];
  }
  slope = slope * a + value;
  value = value * a + c[0];
  return {value * a + 1, slope * a + value, 2 * (half * a + slope)};
}

}  // namespace dualmode::histfactory::DM_BUILD
