// The usual mathematics, for doubles and for numbers with derivatives. Call it unqualified, as
// exp(x), or as dm::exp(x): std::exp takes only doubles.
//
// Each function states its first and second derivatives in doubles, in forms that keep their digits
// at its edges.
#pragma once

#include <math.h>

#include <cmath>
#include <iterator>
#include <numbers>

#include "numbers.hpp"
#include "special.hpp"
#include "tape.hpp"

namespace dm {
namespace detail {

template <Active X>
constexpr bool is_second_order = Active<decltype(X::value)>;

constexpr double square(double x) { return x * x; }

// The type that holds both an A and a B.
template <class A, class B>
using Common = std::conditional_t<Active<A>, A, std::conditional_t<Active<B>, B, double>>;

template <class A, class B>
concept Numbers = (Plain<A> || Active<A>) && (Plain<B> || Active<B>);

template <class A, class B>
concept EitherActive = Numbers<A, B> && (Active<A> || Active<B>);

// A function of (a, b), with its partial derivatives.
struct Expansion2 {
  double value, a, b, aa, ab, bb;
};

template <class A, class B>
DM_DETAIL_INLINE Common<A, B> lift(const A &first, const B &second, const Expansion2 &f) {
  const Common<A, B> a = first, b = second;
  if constexpr (is_second_order<Common<A, B>>) {
    const auto by_a = chain(Careful{}, f.a, a.value, f.aa, b.value, f.ab);
    const auto by_b = chain(Careful{}, f.b, a.value, f.ab, b.value, f.bb);
    return chain(Careful{}, chain(Careful{}, f.value, a.value, f.a, b.value, f.b), a, by_a, b,
                 by_b);
  } else {
    return chain(Careful{}, f.value, a, f.a, b, f.b);
  }
}

}  // namespace detail

// f(x), given f, f' and f'' at value_of(x). It adds a function from another library.
template <class X>
DM_DETAIL_INLINE X lift([[maybe_unused]] const X &x, double f, [[maybe_unused]] double first,
                        [[maybe_unused]] double second) {
  constexpr detail::Careful how;
  if constexpr (!Active<X>)
    return f;
  else if constexpr (detail::is_second_order<X>)
    return chain(how, chain(how, f, x.value, first), x, chain(how, first, x.value, second));
  else
    return chain(how, f, x, first);
}

using std::sqrt, std::cbrt, std::exp, std::exp2, std::expm1, std::log, std::log2, std::log10,
    std::log1p, std::sin, std::cos, std::tan, std::asin, std::acos, std::atan, std::sinh, std::cosh,
    std::tanh, std::asinh, std::acosh, std::atanh, std::erf, std::erfc, std::lgamma, std::tgamma,
    std::fabs, std::abs, std::pow, std::atan2, std::hypot, std::fmod, std::remainder, std::fmax,
    std::fmin, std::fdim, std::fma, std::copysign, std::ldexp, std::floor, std::ceil, std::round,
    std::trunc, std::rint, std::nearbyint, std::isfinite, std::isinf, std::isnan, std::signbit;

inline double digamma(double x) { return detail::polygamma<0>(x); }

// The formulas may use the argument v, the value y, and for the second derivative `slope`.
#define DM_DETAIL_FUNCTION(name, first, second)                          \
  template <Active X>                                                    \
  DM_DETAIL_INLINE X name(const X &x) {                                  \
    const double v = value_of(x), y = name(v), slope = first;            \
    return lift(x, y, slope, detail::is_second_order<X> ? second : 0.0); \
  }

// clang-format off
DM_DETAIL_FUNCTION(sqrt, 0.5 / y, -0.5 * slope / v)
DM_DETAIL_FUNCTION(cbrt, 1 / (3 * y * y), -2 * slope / (3 * v))
DM_DETAIL_FUNCTION(exp, y, y)
DM_DETAIL_FUNCTION(exp2, std::numbers::ln2 * y, std::numbers::ln2 * slope)
DM_DETAIL_FUNCTION(expm1, std::exp(v), slope)
DM_DETAIL_FUNCTION(log, 1 / v, -slope * slope)
DM_DETAIL_FUNCTION(log2, 1 / (std::numbers::ln2 * v), -slope / v)
DM_DETAIL_FUNCTION(log10, 1 / (std::numbers::ln10 * v), -slope / v)
DM_DETAIL_FUNCTION(log1p, 1 / (1 + v), -slope * slope)
DM_DETAIL_FUNCTION(sin, std::cos(v), -y)
DM_DETAIL_FUNCTION(cos, -std::sin(v), -y)
DM_DETAIL_FUNCTION(tan, 1 + y * y, 2 * y * slope)
DM_DETAIL_FUNCTION(asin, 1 / std::sqrt((1 - v) * (1 + v)), v * slope * slope * slope)
DM_DETAIL_FUNCTION(acos, -1 / std::sqrt((1 - v) * (1 + v)), v * slope * slope * slope)
DM_DETAIL_FUNCTION(atan, 1 / (1 + v * v), detail::carefully(-2 * v, slope) * slope)
DM_DETAIL_FUNCTION(sinh, std::cosh(v), y)
DM_DETAIL_FUNCTION(cosh, std::sinh(v), y)
DM_DETAIL_FUNCTION(tanh, detail::square(1 / std::cosh(v)), -2 * y * slope)
DM_DETAIL_FUNCTION(asinh, 1 / std::hypot(1.0, v), detail::carefully(-v, slope) * slope * slope)
DM_DETAIL_FUNCTION(acosh, 1 / (std::sqrt(v - 1) * std::sqrt(v + 1)), detail::carefully(-v, slope) * slope * slope)
DM_DETAIL_FUNCTION(atanh, 1 / ((1 - v) * (1 + v)), 2 * v * slope * slope)
DM_DETAIL_FUNCTION(erf, 2 * std::numbers::inv_sqrtpi * std::exp(-v * v), detail::carefully(-2 * v, slope))
DM_DETAIL_FUNCTION(erfc, -2 * std::numbers::inv_sqrtpi * std::exp(-v * v), detail::carefully(-2 * v, slope))
DM_DETAIL_FUNCTION(lgamma, detail::polygamma<0>(v), detail::polygamma<1>(v))
DM_DETAIL_FUNCTION(tgamma, y * detail::polygamma<0>(v), slope * detail::polygamma<0>(v) + y * detail::polygamma<1>(v))
DM_DETAIL_FUNCTION(digamma, detail::polygamma<1>(v), detail::polygamma<2>(v))
DM_DETAIL_FUNCTION(fabs, double((v > 0) - (v < 0)), 0.0)
// clang-format on
#undef DM_DETAIL_FUNCTION

// These are constant between their steps, so they give what they do for a double.
#define DM_DETAIL_STEPS(name) \
  template <Active X>         \
  auto name(const X &x) {     \
    return name(value_of(x)); \
  }

DM_DETAIL_STEPS(floor)
DM_DETAIL_STEPS(ceil)
DM_DETAIL_STEPS(round)
DM_DETAIL_STEPS(trunc)
DM_DETAIL_STEPS(rint)
DM_DETAIL_STEPS(nearbyint)
DM_DETAIL_STEPS(isfinite)
DM_DETAIL_STEPS(isinf)
DM_DETAIL_STEPS(isnan)
DM_DETAIL_STEPS(signbit)
#undef DM_DETAIL_STEPS

template <Active X>
X abs(const X &x) {
  return fabs(x);
}

template <Active X>
X ldexp(const X &x, int exponent) {
  return lift(x, ldexp(value_of(x), exponent), ldexp(1.0, exponent), 0);
}

// The logarithm of the standard normal CDF, which keeps its digits in both tails.
template <class X>
  requires Plain<X> || Active<X>
detail::Common<X, X> log_ndtr(const X &x) {
  const detail::Expansion f = detail::log_ndtr(value_of(x));
  return lift<detail::Common<X, X>>(x, f.value, f.first, f.second);
}

template <Active X, Plain Exponent>
DM_DETAIL_INLINE X pow(const X &x, Exponent exponent) {
  const double v = value_of(x), p = exponent;
  if (p == 2) return x * x;
  const double second = detail::is_second_order<X> ? pow(v, p - 2) : 0;
  return lift(x, pow(v, p), detail::carefully(pow(v, p - 1), p),
              detail::carefully(second, p * (p - 1)));
}

template <class A, Active X>
  requires detail::Numbers<A, X>
X pow(const A &base, const X &exponent) {
  using detail::carefully;
  const double v = value_of(base), p = value_of(exponent);
  const double y = pow(v, p), lower = pow(v, p - 1), log_v = log(v), by_p = carefully(log_v, y);
  return detail::lift(base, exponent,
                      {y, carefully(lower, p), by_p, carefully(pow(v, p - 2), p * (p - 1)),
                       carefully(1 + carefully(log_v, p), lower), carefully(log_v, by_p)});
}

template <class A, class B>
  requires detail::EitherActive<A, B>
auto atan2(const A &a, const B &b) {
  const double y = value_of(a), x = value_of(b), r = hypot(y, x);
  const double by_y = x / r / r, by_x = -y / r / r, twist = 2 * by_y * by_x;
  return detail::lift(a, b,
                      {atan2(y, x), by_y, by_x, twist, (by_x - by_y) * (by_x + by_y), -twist});
}

// At the origin its derivatives are 0, as those of abs are.
template <class A, class B>
  requires detail::EitherActive<A, B>
auto hypot(const A &a, const B &b) {
  const double r = hypot(value_of(a), value_of(b));
  if (r == 0) return detail::Common<A, B>(0);
  const double c = value_of(a) / r, s = value_of(b) / r;
  return detail::lift(a, b, {r, c, s, s * s / r, -c * s / r, c * c / r});
}

#define DM_DETAIL_REMAINDER(name)                                   \
  template <class A, class B>                                       \
    requires detail::EitherActive<A, B>                             \
  auto name(const A &a, const B &b) {                               \
    const double y = name(value_of(a), value_of(b));                \
    const double quotient = round((value_of(a) - y) / value_of(b)); \
    return detail::lift(a, b, {y, 1, -quotient, 0, 0, 0});          \
  }

DM_DETAIL_REMAINDER(fmod)
DM_DETAIL_REMAINDER(remainder)
#undef DM_DETAIL_REMAINDER

// As std::max and std::min, for any mixture of types. In a tie the derivatives are the first's.
template <class A, class B>
  requires detail::Numbers<A, B>
std::common_type_t<A, B> max(const A &a, const B &b) {
  return a < b ? b : a;
}
template <class A, class B>
  requires detail::Numbers<A, B>
std::common_type_t<A, B> min(const A &a, const B &b) {
  return b < a ? b : a;
}

template <class A, class B>
  requires detail::EitherActive<A, B>
detail::Common<A, B> fmax(const A &a, const B &b) {
  return isnan(a) ? b : dm::max(a, b);
}
template <class A, class B>
  requires detail::EitherActive<A, B>
detail::Common<A, B> fmin(const A &a, const B &b) {
  return isnan(a) ? b : dm::min(a, b);
}

template <class A, class B>
  requires detail::EitherActive<A, B>
auto fdim(const A &a, const B &b) {
  return dm::max(a - b, 0.0);
}

template <class A, class B>
  requires detail::EitherActive<A, B>
detail::Common<A, B> copysign(const A &a, const B &b) {
  return signbit(value_of(a)) == signbit(value_of(b)) ? a : -a;
}

template <class A, class B, class C>
  requires Active<A> || Active<B> || Active<C>
auto fma(const A &a, const B &b, const C &c) {
  return a * b + c;
}

// log(exp(a) + exp(b)). A term of -inf adds nothing, to the derivatives either.
template <class A, class B>
  requires detail::Numbers<A, B>
detail::Common<A, B> logaddexp(const A &a, const B &b) {
  const double u = value_of(a), v = value_of(b);
  if (u == -INFINITY || (v == INFINITY && u < v)) return b;
  if (v == -INFINITY || (u == INFINITY && v <= u)) return a;
  const double odds = exp(-fabs(u - v)), y = max(u, v) + log1p(odds);
  if constexpr (detail::EitherActive<A, B>) {
    const double more = 1 / (1 + odds), less = odds * more, both = more * less;
    return detail::lift(a, b, {y, u < v ? less : more, u < v ? more : less, both, -both, both});
  } else {
    return y;
  }
}

// Likewise, for any array or container. It is -inf for an empty one.
template <class Range>
auto logsumexp(const Range &terms) {
  using Element = std::remove_cvref_t<decltype(*std::begin(terms))>;
  using X = detail::Common<Element, Element>;
  const auto end = std::end(terms);
  auto largest = std::begin(terms);
  if (largest == end) return X(-INFINITY);
  for (auto term = largest; term != end; ++term)
    if (*term > *largest || isnan(value_of(*term))) largest = term;
  if (!isfinite(value_of(*largest))) return X(*largest);
  X rest = 0;
  for (auto term = std::begin(terms); term != end; ++term)
    if (term != largest && *term != -INFINITY) rest += exp(*term - *largest);
  return X(*largest + log1p(rest));
}

}  // namespace dm
