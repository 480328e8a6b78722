// The special functions of doubles that <cmath> lacks, and that math.hpp needs.
#pragma once

#include <cmath>
#include <numbers>

namespace dm::detail {

// The derivative of digamma of this order, from 0 to 2.
template <int order>
double polygamma(double x) {
  constexpr double pi = std::numbers::pi;
  if (x <= 0) {  // psi(x) = psi(1 - x) - pi cot(pi x)
    const double part = x - std::round(x);
    if (part == 0) return order == 1 ? INFINITY : NAN;
    const double cot = std::abs(part) == 0.5 ? 0 : 1 / std::tan(pi * part);
    const double mirrored = polygamma<order>(1 - x), squared = pi * pi * (1 + cot * cot);
    if constexpr (order == 0) return mirrored - pi * cot;
    if constexpr (order == 1) return squared - mirrored;
    return mirrored - 2 * pi * cot * squared;
  }
  double below = 0;  // psi(x) = psi(x + 1) - 1 / x
  for (; x < 12; x += 1) below += order == 0 ? -1 / x : order == 1 ? 1 / (x * x) : -2 / (x * x * x);

  // psi(x) = log x - 1 / 2x - the sum of B_2k / (2k x^2k), with Bernoulli's numbers B
  constexpr double bernoulli[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                  5. / 66, -691. / 2730, 7. / 6,  -3617. / 510};
  const double r = 1 / x;
  double series = 0;
  for (int k = 8; k > 0; --k) {
    const double weight = order == 0 ? 0.5 / k : order == 1 ? 1 : 2 * k + 1;
    series = (series + weight * bernoulli[k - 1]) * r * r;
  }
  if constexpr (order == 0) return below + std::log(x) - r / 2 - series;
  if constexpr (order == 1) return below + r * (1 + r / 2 + series);
  return below - r * r * (1 + r + series);
}

// A function's value and its first two derivatives.
struct Expansion {
  double value, first, second;
};

// Of the logarithm of the standard normal CDF.
inline Expansion log_ndtr(double x) {
  constexpr double root_half = std::numbers::sqrt2 / 2, log_root_two_pi = 0.91893853320467274178;
  if (x > 40) return {0, 0, 0};
  const double log_density = -x * x / 2 - log_root_two_pi;
  if (!(x < -6)) {
    const double tail = std::erfc(std::abs(x) * root_half) / 2, mass = x < 0 ? tail : 1 - tail;
    const double ratio = std::exp(log_density) / mass;
    return {x < 0 ? std::log(tail) : std::log1p(-tail), ratio, -ratio * (x + ratio)};
  }
  if (std::isinf(x)) return {x, -x, -1};
  // Laplace's continued fraction: density / mass = z + 1 / (z + 2 / (z + ...)), for z = -x.
  double excess = 0;
  for (int k = 24; k > 0; --k) excess = k / (excess - x);
  const double ratio = excess - x;
  return {log_density - std::log(ratio), ratio, -ratio * excess};
}

}  // namespace dm::detail
