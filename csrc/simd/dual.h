// A number that carries its derivative along one direction. Running a hand-written gradient on
// Dual<double> gives the Hessian-vector product; Dual<Dual<double>> carries two directions.
#pragma once

#include "simd/lanes.h"

namespace dualmode::simd::DM_BUILD {

template <class T>
struct Dual {
  T value, tangent;
};

using First = Dual<double>;
using Second = Dual<First>;

// Wide<T> is four T side by side. Specialised by hand, because a template argument would lose the
// alignment of Lanes.
struct DualLanes {
  Lanes value, tangent;
};
template <class T>
struct WideOf {
  typedef Lanes type;
};
template <>
struct WideOf<Dual<double>> {
  using type = DualLanes;
};
template <>
struct WideOf<Dual<Dual<double>>> {
  using type = Dual<DualLanes>;
};
template <class T>
using Wide = typename WideOf<T>::type;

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
  return a = a + b;
}
template <IsDual D>
DM_INLINE D operator*(D a, D b) {
  return {a.value * b.value, a.tangent * b.value + a.value * b.tangent};
}
template <IsDual D, IsPlain C>
DM_INLINE D operator*(D a, C constant) {
  return {a.value * constant, a.tangent * constant};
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
DM_INLINE void set(Lanes &x, Lanes constant) { x = constant; }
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
  const Lanes e = exp(plain(x));
  return chain(x, e, e, e);
}

template <class T>
DM_INLINE Wide<Dual<T>> splat(Dual<T> x) {
  return {splat(x.value), splat(x.tangent)};
}
template <class T>
DM_INLINE Wide<Dual<T>> join(Dual<T> a, Dual<T> b, Dual<T> c, Dual<T> d) {
  return {join(a.value, b.value, c.value, d.value),
          join(a.tangent, b.tangent, c.tangent, d.tangent)};
}
template <IsDual D>
DM_INLINE auto lane(D x, int i) {
  return Dual<decltype(lane(x.value, i))>{lane(x.value, i), lane(x.tangent, i)};
}
template <IsDual D>
DM_INLINE auto sum(D x) {
  return Dual<decltype(sum(x.value))>{sum(x.value), sum(x.tangent)};
}

DM_INLINE void store(double *to, Lanes x) { *reinterpret_cast<Lanes *>(to) = x; }
template <class T>
DM_INLINE void store(Dual<T> *to, Wide<Dual<T>> x) {
  for (int i = 0; i < kLanes; ++i) to[i] = lane(x, i);
}

template <class T>
DM_INLINE Wide<T> gather(const T *from, const uint32_t *index) {
  return join(from[index[0]], from[index[1]], from[index[2]], from[index[3]]);
}
template <class T>
DM_INLINE void scatter_add(T *to, const uint32_t *index, Wide<T> x) {
  for (int i = 0; i < kLanes; ++i) to[index[i]] += lane(x, i);
}

}  // namespace dualmode::simd::DM_BUILD
