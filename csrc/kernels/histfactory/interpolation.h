// How a modifier varies with its parameter: a value and its first two derivatives. V is
// a vector on the CPU and one double on the GPU.
#pragma once

#include "kernels/histfactory/table.h"
#include "simd/dual.h"

namespace dualmode::histfactory::DM_BUILD {

using namespace simd::DM_BUILD;

template <class T>
struct Curve {
  T value, slope, curvature;
};

template <class V>
DM_INLINE Curve<V> identity(V x) {
  return {x, V{} + 1, V{}};
}

// A histosys shifts a yield by odd * alpha + even * bend(alpha), with bend(+-1) = 1.
template <class V>
DM_INLINE Curve<V> bend(int64_t code, V a) {
  const V zero{}, one = zero + 1, a2 = a * a;
  const V sign = select(a > 0, one, -one);  // at code0's kink, the lower side, as in pyhf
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

// A norm entry's six coefficients, each of them a group of lanes.
DM_INLINE const double *coefficients_of(const Table &table, size_t entry) {
  return table.polynomial + 6 * kLanes * entry;
}

// 1 + c[0] a + ... + c[5] a^6 = 1 + a (odd + a even), with odd and even quadratic in z = a^2. That
// is as much work as Horner's rule, in a chain that is half as long.
template <class V>
DM_INLINE Curve<V> sextic(const double *coefficients, V a) {
  auto c = [&](int k) { return load(coefficients + kLanes * k, a); };
  const V z = a * a, twice = a + a;
  const V odd_top = fused(c(4), z, c(2)), odd = fused(odd_top, z, c(0));
  const V even_top = fused(c(5), z, c(3)), even = fused(even_top, z, c(1));
  const V odd_slope = fused(c(4), z, odd_top), even_slope = fused(c(5), z, even_top);  // by z
  const V q = fused(even, a, odd), by_z = fused(even_slope, a, odd_slope);
  const V q_slope = fused(by_z, twice, even);
  const V half_q_curvature = fused(twice, fused(twice, fused(c(5), a, c(4)), even_slope), by_z);
  return {fused(q, a, V{} + 1), fused(q_slope, a, q), 2 * fused(half_q_curvature, a, q_slope)};
}

// The derivatives of log f. Its value is left at 0.
template <class V>
DM_INLINE Curve<V> logarithm(Curve<V> f) {
  const V inverse = 1 / f.value, ratio = f.slope * inverse;
  return {V{}, ratio, f.curvature * inverse - ratio * ratio};
}

// Calls take(e, f, f' / f) for the sextic f of each entry in a column of norms, from the lane
// `first` on. Two entries share a division, which takes as long as all else that they need.
template <class V, class Take>
DM_INLINE void for_each_sextic(const Table &t, size_t column, int first, V a, Take take) {
  V powers[6], slopes[6];  // a^(k + 1) and its derivative, which all the entries share
  powers[0] = a;
#pragma GCC unroll 6
  for (int k = 1; k < 6; ++k) {
    powers[k] = powers[k / 2] * powers[(k - 1) / 2];
    slopes[k] = powers[k - 1] * (k + 1.0);
  }
  auto at = [&](size_t e) DM_INLINED {
    const double *const coefficients = coefficients_of(t, e) + first;
    Curve<V> f{{}, load(coefficients, a)};
    f.value = fused(f.slope, a, V{} + 1);
#pragma GCC unroll 6
    for (int k = 1; k < 6; ++k) {
      const V c = load(coefficients + kLanes * k, a);
      f.value = fused(c, powers[k], f.value);
      f.slope = fused(c, slopes[k], f.slope);
    }
    return f;
  };
  size_t e = t.norm_start[column];
  const size_t end = t.norm_start[column + 1];
  for (; e + 1 < end; e += 2) {
    const Curve<V> f = at(e), g = at(e + 1);
    const V inverse = 1 / (f.value * g.value);
    take(e, f.value, f.slope * g.value * inverse);
    take(e + 1, g.value, g.slope * f.value * inverse);
  }
  if (e < end) {
    const Curve<V> f = at(e);
    take(e, f.value, f.slope / f.value);
  }
}

// exp(x) where is_log isn't 0, and otherwise x.
template <class V>
DM_INLINE Curve<V> exponentiated(V x, V is_log) {
  const V zero{}, e = exp(select(is_log != 0, x, zero));
  return {select(is_log != 0, e, x), e, select(is_log != 0, e, zero)};
}

// Within `rounding` of the floor, which only a fit sets, a parabola takes the corner's place.
template <class V>
DM_INLINE Curve<V> floored(Curve<V> f, V floor, double rounding = 0) {
  const auto is_below = f.value < floor;
  const Curve<V> sharp{select(is_below, floor, f.value), select(is_below, V{}, f.slope),
                       select(is_below, V{}, f.curvature)};
  if (!rounding) return sharp;
  const V share = (f.value - floor + rounding) / (2 * rounding);  // the parabola's slope
  const auto is_near = (share > 0) & (share < 1);
  return {
      select(is_near, floor + rounding * share * share, sharp.value),
      select(is_near, share * f.slope, sharp.slope),
      select(is_near, share * f.curvature + f.slope * f.slope / (2 * rounding), sharp.curvature)};
}

// With no slope at 0, where there is no variance to move.
template <class V>
DM_INLINE Curve<V> square_root(V x) {
  const V zero{}, root = root_of(x), inverse = select(x > 1e-200, 1 / root, zero);
  return {root, inverse / 2, -inverse * inverse * inverse / 4};
}

template <class T>
DM_INLINE T reciprocal(T x) {
  const auto inverse = 1 / plain(x);
  return chain(x, inverse, -inverse * inverse, 2 * inverse * inverse * inverse);
}

}  // namespace dualmode::histfactory::DM_BUILD
