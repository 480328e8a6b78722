// A number that carries its derivative along one direction. Running a hand-written gradient on
// Dual<double> gives the Hessian-vector product; Dual<Dual<double>> carries two directions.
#pragma once

#include "simd/scalars.h"
#ifndef __CUDACC__
#include "simd/lanes.h"
#endif

namespace dualmode::simd::DM_BUILD {

template <class T>
struct Dual {
  T value, tangent;
};

using First = Dual<double>;
using Second = Dual<First>;

template <class T>
concept IsDual = requires(T x) { x.tangent; };
template <class T>
concept IsPlain = !IsDual<T>;

template <IsDual D>
DM_INLINE D operator+(D a, D b) {
  return {a.value + b.value, a.tangent + b.tangent};
}
template <IsDual D>
DM_INLINE D &operator+=(D &a, D b) {
  a = a + b;
  return a;
}
template <IsDual D>
DM_INLINE D operator*(D a, D b) {
  return {a.value * b.value, a.tangent * b.value + a.value * b.tangent};
}
template <IsDual D, IsPlain C>
DM_INLINE D operator*(D a, C constant) {
  return {a.value * constant, a.tangent * constant};
}

template <IsDual D>
DM_INLINE D fused(D a, D b, D c) {
  return {fused(a.value, b.value, c.value),
          fused(a.tangent, b.value, fused(a.value, b.tangent, c.tangent))};
}
template <IsDual D, IsPlain C>
DM_INLINE D fused(D a, C constant, D c) {
  return {fused(a.value, constant, c.value), fused(a.tangent, constant, c.tangent)};
}

template <IsPlain T>
DM_INLINE T plain(T x) {
  return x;
}
template <IsDual D>
DM_INLINE auto plain(D x) {
  return plain(x.value);
}

// The derivative along every direction that the number carries.
DM_INLINE double highest(double x) { return x; }
template <class T>
DM_INLINE double highest(Dual<T> x) {
  return highest(x.tangent);
}

// Sets x to a constant.
DM_INLINE void set(double &x, double constant) { x = constant; }
#ifndef __CUDACC__
DM_INLINE void set(Lanes &x, Lanes constant) { x = constant; }
#endif
template <IsDual D, IsPlain C>
DM_INLINE void set(D &x, C constant) {
  x = D{};
  set(x.value, constant);
}

// f(x), given f and its first two derivatives at plain(x). What T has no use for is optimised away.
template <IsPlain T>
DM_INLINE T chain(T, T f, T, T) {
  return f;
}
template <IsDual D, IsPlain T>
DM_INLINE D chain(D x, T f, T slope, T curvature) {
  return {chain(x.value, f, slope, curvature), chain(x.value, slope, curvature, T{}) * x.tangent};
}

template <IsDual D>
DM_INLINE D exp(D x) {
  const auto e = exp(plain(x));
  return chain(x, e, e, e);
}

}  // namespace dualmode::simd::DM_BUILD
