// The derived sources: each is one operation on earlier sources. model/formulas.py defines them.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/histfactory/interpolation.h"

namespace dualmode::histfactory::DM_BUILD {

// An operation on one number.
DM_INLINE Curve<double> unary(uint32_t operation, double x, double number) {
  switch (operation) {
    case kPower: {  // a derivative that is 0 everywhere stays so at x = 0
      auto term = [&](double times, double power) { return times ? times * ::pow(x, power) : 0; };
      return {term(1, number), term(number, number - 1), term(number * (number - 1), number - 2)};
    }
    case kExp: return {::exp(x), ::exp(x), ::exp(x)};
    case kLog: return {::log(x), 1 / x, -1 / (x * x)};
    case kSine: return {::sin(x), ::cos(x), -::sin(x)};
    case kCosine: return {::cos(x), -::sin(x), -::cos(x)};
    case kArcsine: {
      const double slope = 1 / ::sqrt(1 - x * x);
      return {::asin(x), slope, x * slope * slope * slope};
    }
    case kArctangent: {
      const double slope = 1 / (1 + x * x);
      return {::atan(x), slope, -2 * x * slope * slope};
    }
    case kAbsolute: return bend(kCode0, x);
    case kParabolicBend: return bend(kCode2, x);
    case kSexticBend: return bend(kCode4p, x);
    case kIsPositive: return {double(x > 0), 0, 0};
    default: return {number, 0, 0};
  }
}

// An infinite slope, as of sqrt at 0, must not poison the directions that don't move its argument.
DM_INLINE bool is_zero(double x) { return x == 0; }
template <class T>
DM_INLINE bool is_zero(Dual<T> x) {
  return is_zero(x.value) && is_zero(x.tangent);
}

DM_INLINE double through(double, Curve<double> f) { return f.value; }
template <class T>
DM_INLINE Dual<T> through(Dual<T> x, Curve<double> f) {
  const T slope = through(x.value, Curve<double>{f.slope, f.curvature, 0});
  return {through(x.value, f), is_zero(x.tangent) ? T{} : slope * x.tangent};
}

// An Array is a pointer to numbers, or is indexed like one.
template <class Array>
using Element = std::remove_cvref_t<decltype(std::declval<Array>()[0])>;

template <class Array, class T = Element<Array>>
DM_INLINE void derive(const Table &t, Array source) {
  for (int64_t i = 0; i < t.derived; ++i) {
    const uint32_t operation = t.step_operation[i];
    const T left = source[t.step_source[2 * i]], right = source[t.step_source[2 * i + 1]];
    source[t.first_derived() + i] =
        operation == kSum       ? left + right
        : operation == kProduct ? left * right
        : operation == kGate    ? (plain(right) != 0 ? left : T{})
                                : through(left, unary(operation, plain(left), t.step_number[i]));
  }
}

// Hands the derived sources' adjoints on to the parameters'.
template <class Sources, class Array, class T = Element<Array>>
DM_INLINE void pull_derived(const Table &t, Sources source, Array adjoint) {
  for (int64_t i = t.derived; i--;) {
    const uint32_t operation = t.step_operation[i];
    const uint32_t left = t.step_source[2 * i], right = t.step_source[2 * i + 1];
    const T weight = adjoint[t.first_derived() + i];
    if (is_zero(weight)) continue;  // as in the branch that a gate has shut, which may be NaN
    if (operation == kSum) {
      adjoint[left] += weight;
      adjoint[right] += weight;
    } else if (operation == kProduct) {
      adjoint[left] += weight * source[right];
      adjoint[right] += weight * source[left];
    } else if (operation == kGate) {
      if (plain(source[right]) != 0) adjoint[left] += weight;
    } else {
      const auto f = unary(operation, plain(source[left]), t.step_number[i]);
      if (f.slope || f.curvature)
        adjoint[left] += weight * through(source[left], Curve<double>{f.slope, f.curvature, 0});
    }
  }
}

}  // namespace dualmode::histfactory::DM_BUILD
