// The terms of the likelihood, for the CPU and the GPU.
//
// The continuous Poisson term is split so that nothing cancels at huge counts. With u = rate / n,
//
//   n log(rate) - rate - lgamma(n + 1) = n (log(u) - (u - 1)) + peak(n).
//
// The first part is flat in u at its peak, so the rounding of u costs only |rate - n| ulps.
#pragma once

#include "kernels/histfactory/signature.h"
#include "simd/dual.h"

namespace dualmode::histfactory::DM_BUILD {

using namespace simd::DM_BUILD;

constexpr double kStirlingFrom = 16;  // the series below are good to 1e-16 from here
constexpr double kHalfLogTwoPi = 0.91893853320467274178;

// One term of the likelihood, without its constant, and its first two derivatives by the mean.
template <class V>
struct Term {
  V value, slope, curvature;
};

template <class V>
DM_INLINE Term<V> normal_term(V datum, V mean, V precision) {
  const V gap = datum - mean;
  return {-0.5 * precision * gap * gap, precision * gap, -precision};
}

// `value` holds only where `is_ordinary` does; elsewhere it is `extreme_poisson`.
template <class V>
DM_INLINE Term<V> poisson_term(V n, V rate) {
  const V one = V{} + 1, u = select(n == 0, one, rate / n), inverse = 1 / select(n == 0, one, rate);
  // n / rate - 1, rounded as pyhf on JAX rounds it: a tau of 2e11 magnifies the last bit to 1e-6.
  return {select(n == 0, -rate, n * (log(u) - (u - 1))), multiply_add(n, inverse, -one),
          -n * inverse * inverse};
}

template <class V>
DM_INLINE auto is_ordinary(V n, V rate) {
  const V u = select(n == 0, V{} + 1, rate / n);
  return (u > 1e-300) & (u < 1e300) & (rate >= 0) & (rate < INFINITY);
}

DM_INLINE double extreme_poisson(double n, double rate) {
  if (rate < 0 || rate == INFINITY) return -INFINITY;
  return is_ordinary(n, rate) ? poisson_term(n, rate).value
                              : n * (::log(rate) - ::log(n)) - (rate - n);
}

// Samplers diverge where a bin's rate nears 0, so for them its term can go on past that as a
// parabola. histfactory/model/walls.py has the reasons. With no events the parabola starts at 0,
// and with soft barriers and n events at kBarrier sqrt(n).
constexpr double kBarrier = 0.5;

template <class V>
DM_INLINE auto is_at_barrier(V n, V rate) {
  return (n > 0) & ((rate < 0) | (rate * rate < kBarrier * kBarrier * n));
}

DM_INLINE bool is_continued(double n, double rate, const Variant &variant) {
  if (rate == -INFINITY) return false;
  if (n == 0) return variant.wall_stiffness > 0 && rate < 0;
  return variant.soft_barriers && is_at_barrier(n, rate);
}

DM_INLINE Term<double> continued_term(double n, double rate, const Variant &variant) {
  if (n == 0) {
    const auto parabola = normal_term(0.0, rate, variant.wall_stiffness * variant.wall_stiffness);
    return {parabola.value - rate, parabola.slope - 1, parabola.curvature};
  }
  const double start = kBarrier * ::sqrt(n), x = rate / start - 1;
  return {n * (::log(start / n) + x - x * x / 2) - (rate - n), n * (1 - x) / start - 1,
          -1 / (kBarrier * kBarrier)};
}

// lgamma(n + 1) - (n log(n) - n + log(2 pi n) / 2)
template <class T>
DM_INLINE T stirling_remainder(T n) {
  const T r = 1 / n, r2 = r * r;
  return r * (1. / 12 - r2 * (1. / 360 - r2 * (1. / 1260 - r2 * (1. / 1680 - r2 / 1188))));
}

// The term at rate = n, for finite n >= kStirlingFrom.
template <class V>
DM_INLINE V large_peak(V n) {
  return -0.5 * log(n) - kHalfLogTwoPi - stirling_remainder(n);
}

// The constant of a normal term; 0 for an unused one.
template <class V>
DM_INLINE V normal_peak(V precision) {
  return select(precision > 0, 0.5 * log(precision) - kHalfLogTwoPi, V{});
}

// The term at rate = n, for 0 <= n < kStirlingFrom. Steps up to where the series holds, because
// libm's lgamma writes to a global.
DM_INLINE double small_peak(double n) {
  if (!(n > 0)) return n;  // 0 or NaN
  double m = n, rising = 1;
  while (m < kStirlingFrom) {
    m += 1;
    rising *= m;
  }
  return n * ::log(n) + (m - n) - (m + 0.5) * ::log(m) + ::log(rising) - kHalfLogTwoPi -
         stirling_remainder(m);
}

DM_INLINE double peak(double n) {
  if (n < 0 || n == INFINITY) return -INFINITY;
  return n >= kStirlingFrom ? large_peak(n) : small_peak(n);
}

struct Polygamma {
  double digamma, trigamma;
};

// The first two derivatives of lgamma at x >= 1.
DM_INLINE Polygamma polygamma(double x) {
  double first = 0, second = 0;
  for (; x >= 1 && x < kStirlingFrom; x += 1) {
    first -= 1 / x;
    second += 1 / (x * x);
  }
  const double r = 1 / x, r2 = r * r;
  const double odd = 1. / 12 - r2 * (1. / 120 - r2 * (1. / 252 - r2 * (1. / 240 - r2 / 132)));
  const double even = 1. / 6 - r2 * (1. / 30 - r2 * (1. / 42 - r2 * (1. / 30 - r2 * 5 / 66)));
  return {first + ::log(x) - r / 2 - r2 * odd, second + r + r2 / 2 + r * r2 * even};
}

// The derivatives of one term that involve its datum n.
struct ByDatum {
  double by_n, by_n_n, by_n_mean;
};

DM_INLINE ByDatum normal_by_datum(double datum, double mean, double precision) {
  return {precision * (mean - datum), -precision, precision};
}

// Where count and rate are both 0 they are taken as 0, so that an empty bin poisons nothing.
DM_INLINE ByDatum poisson_by_datum(double n, double rate) {
  if (rate == 0) return {};
  const Polygamma gamma = polygamma(n + 1);
  return {::log(rate) - gamma.digamma, -gamma.trigamma, 1 / rate};
}

}  // namespace dualmode::histfactory::DM_BUILD
