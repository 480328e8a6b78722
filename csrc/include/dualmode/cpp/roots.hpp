// Derivatives of an iteration's solution, from the equation that it solves.
//
// Let f(x, p) = 0, and let J be df/dx at the solution, as plain numbers. Start from x with no
// derivatives, and take steps x -= J^-1 f(x, p) with p's. The error after k steps is of order k + 1
// in the change of p, so one step gives first derivatives exactly, and two give second ones.
#pragma once

#include <utility>

#include "arrays.hpp"
#include "math.hpp"

namespace dm {
namespace detail {

// The first type among these, and their elements, that has derivatives; or else double.
template <class... Arguments>
struct ScalarOf {
  using type = double;
};

template <class First, class... Rest>
struct ScalarOf<First, Rest...> {
  template <class E>
  static E element(const In<E> *);
  static First element(const void *);
  using Own = decltype(element(static_cast<const First *>(nullptr)));
  using type = std::conditional_t<Active<Own>, Own, typename ScalarOf<Rest...>::type>;
};

// An argument with Dual<double> in place of X, and no derivatives.
template <class X, class Argument>
decltype(auto) held(const Argument &argument) {
  if constexpr (std::is_same_v<Argument, X>) {
    return Dual<double>(value_of(argument));
  } else if constexpr (std::is_base_of_v<In<X>, Argument>) {
    Array<Dual<double>> copy(argument.shape());
    for (int64_t i = 0; i < copy.size(); ++i) copy[i] = value_of(argument[i]);
    return copy;
  } else {
    return argument;
  }
}

// Overwrites b with the solution of matrix x = b, by Gauss's elimination with pivoting.
template <class X>
void solve(Array<double> matrix, Out<X> b) {
  const int64_t n = b.size();
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < n; ++i)
      if (fabs(matrix(i, k)) > fabs(matrix(pivot, k))) pivot = i;
    for (int64_t j = k; j < n; ++j) std::swap(matrix(k, j), matrix(pivot, j));
    std::swap(b[k], b[pivot]);
    for (int64_t i = k + 1; i < n; ++i) {
      const double factor = matrix(i, k) / matrix(k, k);
      if (factor == 0) continue;
      for (int64_t j = k; j < n; ++j) matrix(i, j) -= factor * matrix(k, j);
      b[i] -= factor * b[k];
    }
  }
  for (int64_t i = n; i--;) {
    for (int64_t j = i + 1; j < n; ++j) b[i] -= matrix(i, j) * b[j];
    b[i] /= matrix(i, i);
  }
}

}  // namespace detail

// Gives `solution` the derivatives that follow from f(x, parameters...) = 0. Find it in any way, in
// doubles. f must be generic, and take as an argument everything that has derivatives.
template <class Equation, class... Parameters>
auto at_root(const Equation &f, double solution, const Parameters &...parameters) {
  using X = typename detail::ScalarOf<Parameters...>::type;
  X x = solution;
  if constexpr (Active<X>) {
    const Dual<double> moved = f(Dual<double>(solution, 1), detail::held<X>(parameters)...);
    for (int step = 0; step < 1 + detail::is_second_order<X>; ++step) {
      const X residual = f(std::as_const(x), parameters...);
      x -= (residual - value_of(residual)) / moved.tangent;
    }
  }
  return x;
}

// The same for a system. f(x, residuals, parameters...) fills in as many residuals as x has
// entries.
template <class Equations, class... Parameters>
auto at_root(const Equations &f, In<double> solution, const Parameters &...parameters) {
  using X = typename detail::ScalarOf<Parameters...>::type;
  Array<X> x = solution;
  if constexpr (Active<X>) {
    const int64_t n = x.size();
    Array<double> jacobian(n, n);
    for (int64_t j = 0; j < n; ++j) {
      Array<Dual<double>> point = solution, moved(n);
      point[j].tangent = 1;
      f(In(point), Out(moved), detail::held<X>(parameters)...);
      for (int64_t i = 0; i < n; ++i) jacobian(i, j) = moved[i].tangent;
    }
    for (int step = 0; step < 1 + detail::is_second_order<X>; ++step) {
      Array<X> residuals(n);
      f(In(x), Out(residuals), parameters...);
      for (X &residual : residuals) residual -= value_of(residual);
      detail::solve(jacobian, Out(residuals));
      for (int64_t i = 0; i < n; ++i) x[i] -= residuals[i];
    }
  }
  return x;
}

}  // namespace dm
