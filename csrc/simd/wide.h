// Four plain or dual numbers side by side.
#pragma once

#include "simd/dual.h"

namespace dualmode::simd::DM_BUILD {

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

// Group i of a table's section, in the form that multiplies a W.
template <class W>
DM_INLINE auto group(const double *section, size_t i) {
  return load(section + kLanes * i, plain(W{}));
}

// How many W a loop can keep in registers beside its operands, of up to four.
template <class W>
constexpr int kHeldAtOnce = 4 * sizeof(W) <= kRegisters / 2 * 8 * kRegisterWidth ? 4 : 2;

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

DM_INLINE Lanes fetch(const double *from) { return *lanes(from); }
template <class T>
DM_INLINE Wide<Dual<T>> fetch(const Dual<T> *from) {
  return join(from[0], from[1], from[2], from[3]);
}

// Lane i of an array of vectors, counted through all of them.
DM_INLINE double lane_at(const Lanes *x, size_t i) {
  return reinterpret_cast<const double *>(x)[i];
}
DM_INLINE void add_at(Lanes *x, size_t i, double y) { reinterpret_cast<double *>(x)[i] += y; }
DM_INLINE First lane_at(const DualLanes *x, size_t i) { return lane(x[i / kLanes], i % kLanes); }
DM_INLINE void add_at(DualLanes *x, size_t i, First y) {
  add_at(&x[i / kLanes].value, i % kLanes, y.value);
  add_at(&x[i / kLanes].tangent, i % kLanes, y.tangent);
}
DM_INLINE void add_at(Dual<DualLanes> *x, size_t i, Second y) {
  add_at(&x[i / kLanes].value, i % kLanes, y.value);
  add_at(&x[i / kLanes].tangent, i % kLanes, y.tangent);
}

// Whether four indices count up by `step`. A table's answers never change, so they are predicted
// well.
DM_INLINE bool is_run(const uint32_t *index, uint64_t step) {
  uint64_t pairs[2];
  __builtin_memcpy(pairs, index, sizeof pairs);
  constexpr uint64_t one_in_each_half = 0x100000001;
  return pairs[0] >> 32 == index[0] + step && pairs[1] == pairs[0] + 2 * step * one_in_each_half;
}

template <class T>
DM_INLINE Wide<T> gather(const T *from, const uint32_t *index) {
  return join(from[index[0]], from[index[1]], from[index[2]], from[index[3]]);
}

template <class T>
DM_INLINE void scatter_add(T *to, const uint32_t *index, Wide<T> x) {
  if (is_run(index, 0)) {
    to[*index] += sum(x);  // four additions to one place would wait for each other
    return;
  }
  if constexpr (IsPlain<T>)
    if (is_run(index, 1)) return store(to + *index, fetch(to + *index) + x);
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; ++i) to[index[i]] += lane(x, i);
}

}  // namespace dualmode::simd::DM_BUILD
