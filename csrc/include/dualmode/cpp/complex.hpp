// Functions of std::complex<T>. The standard library's generic ones would compile, but they branch
// on a part that is 0, which loses its derivative, and they round a real exponent to an int.
#pragma once

#include <complex>
#include <concepts>

#include "math.hpp"

namespace dm {
namespace detail {

using Complex = std::complex<double>;

// f(z), given f, f' and f'' at its value, by Cauchy and Riemann's equations.
template <Active X>
std::complex<X> lift(const std::complex<X> &z, Complex f, Complex first, Complex second) {
  const auto part = [&](double value, Complex slope, Complex bend) {
    return lift(z.real(), z.imag(),
                {value, slope.real(), -slope.imag(), bend.real(), -bend.imag(), -bend.real()});
  };
  const auto over_i = [](Complex w) { return Complex(w.imag(), -w.real()); };
  return {part(f.real(), first, second), part(f.imag(), over_i(first), over_i(second))};
}

}  // namespace detail

inline namespace complex_functions {

// The formulas may use the argument v, the value y, and for the second derivative `slope`.
#define DM_DETAIL_FUNCTION(name, first, second)                      \
  template <Active X>                                                \
  std::complex<X> name(const std::complex<X> &z) {                   \
    const detail::Complex v(value_of(z.real()), value_of(z.imag())); \
    const detail::Complex y = std::name(v), slope = first;           \
    return detail::lift(z, y, slope, second);                        \
  }

// An inverse's slope is written with its value, so that it is on the same side of a branch cut.
// clang-format off
DM_DETAIL_FUNCTION(sqrt, 0.5 / y, -0.5 * slope / v)
DM_DETAIL_FUNCTION(exp, y, y)
DM_DETAIL_FUNCTION(log, 1.0 / v, -slope * slope)
DM_DETAIL_FUNCTION(log10, 1.0 / (std::numbers::ln10 * v), -slope / v)
DM_DETAIL_FUNCTION(tan, 1.0 / std::cos(v) / std::cos(v), 2.0 * y * slope)
DM_DETAIL_FUNCTION(tanh, 1.0 / std::cosh(v) / std::cosh(v), -2.0 * y * slope)
DM_DETAIL_FUNCTION(asin, 1.0 / std::cos(y), v * slope * slope * slope)
DM_DETAIL_FUNCTION(acos, -1.0 / std::sin(y), v * slope * slope * slope)
DM_DETAIL_FUNCTION(atan, 1.0 / (1.0 + v * v), -2.0 * v * slope * slope)
DM_DETAIL_FUNCTION(asinh, 1.0 / std::cosh(y), -v * slope * slope * slope)
DM_DETAIL_FUNCTION(acosh, 1.0 / std::sinh(y), -v * slope * slope * slope)
DM_DETAIL_FUNCTION(atanh, 1.0 / ((1.0 - v) * (1.0 + v)), 2.0 * v * slope * slope)
// clang-format on
#undef DM_DETAIL_FUNCTION

template <Active X>
X abs(const std::complex<X> &z) {
  return hypot(z.real(), z.imag());
}

template <Active X>
std::complex<X> pow(const std::complex<X> &z, const std::complex<X> &exponent) {
  return exp(exponent * log(z));
}
template <Active X>
std::complex<X> pow(const std::complex<X> &z, const X &exponent) {
  return exp(exponent * log(z));
}
template <Active X, std::floating_point Exponent>
std::complex<X> pow(const std::complex<X> &z, Exponent exponent) {
  if (exponent == trunc(exponent) && fabs(exponent) < 1e9) return std::pow(z, int(exponent));
  return pow(z, X(exponent));
}

}  // namespace complex_functions
}  // namespace dm

// Otherwise std::sqrt(z) would find only the generic one.
namespace std {
using dm::complex_functions::sqrt, dm::complex_functions::exp, dm::complex_functions::log,
    dm::complex_functions::log10, dm::complex_functions::tan, dm::complex_functions::tanh,
    dm::complex_functions::asin, dm::complex_functions::acos, dm::complex_functions::atan,
    dm::complex_functions::asinh, dm::complex_functions::acosh, dm::complex_functions::atanh,
    dm::complex_functions::abs, dm::complex_functions::pow;
}
