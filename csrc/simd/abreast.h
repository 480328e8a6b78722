// Several points side by side, as vector lanes.
//
// Points<Q> is one number at each of Q points, and Wide<Points<Q>> is four such numbers. A table's
// entry is read once for all the points, and an index finds a whole vector, so nothing is gathered.
//
// Each operation rounds as it does for one point. So a template over the scalar type gives every
// point the bits that it would have alone, if the compiler fuses no operations of its own accord.
// The native sampler relies on that: its draws don't depend on which chains share a core.
#pragma once

#include <utility>

#include "simd/wide.h"

namespace dualmode::simd::DM_BUILD {

// kCount numbers at each of Q points. In memory the points of one number stand together.
template <int Q, int kCount>
struct [[gnu::may_alias]] Abreast {
  static constexpr int kWidth = Q * kCount < kRegisterWidth ? Q * kCount : kRegisterWidth;
  static constexpr int kParts = Q * kCount / kWidth;
  typedef double Part __attribute__((vector_size(8 * kWidth)));
  Part part[kParts];
};

template <int Q, int kCount>
struct AbreastMask {
  typedef int64_t Part __attribute__((vector_size(8 * Abreast<Q, kCount>::kWidth)));
  Part part[Abreast<Q, kCount>::kParts];
};

template <int Q>
using Points = Abreast<Q, 1>;

template <int Q>
struct WideOf<Points<Q>> {
  using type = Abreast<Q, kLanes>;
};

// As many of a Wide's four numbers as one register holds.
template <int Q>
constexpr int kPerRegister = Abreast<Q, kLanes>::kWidth / Q;

// One point's number.
template <int Q>
DM_INLINE double &of_point(Points<Q> &x, int point) {
  return reinterpret_cast<double *>(&x)[point];
}

// One point's numbers in an array of them, counted through all their lanes.
template <int Q>
class OfPoint {
 public:
  template <int kCount>
  DM_INLINE OfPoint(Abreast<Q, kCount> *array, int point)
      : first_(reinterpret_cast<double *>(array) + point) {}
  DM_INLINE double &operator[](size_t i) const { return first_[Q * i]; }

  DM_INLINE void assign(const double *from, size_t count) const {
    for (size_t i = 0; i < count; ++i) (*this)[i] = from[i];
  }
  DM_INLINE void copy_to(double *to, size_t count) const {
    for (size_t i = 0; i < count; ++i) to[i] = (*this)[i];
  }

 private:
  double *first_;
};

// The Result whose part k is make(k).
template <class Result, class Make>
DM_INLINE Result by_parts(Make make) {
  Result result;
#pragma GCC unroll 4
  for (size_t k = 0; k < sizeof result.part / sizeof *result.part; ++k) result.part[k] = make(k);
  return result;
}

#define DM_ABREAST_OPERATOR(Result, op)                                                      \
  template <int Q, int N>                                                                    \
  DM_INLINE Result<Q, N> operator op(Abreast<Q, N> a, Abreast<Q, N> b) {                     \
    return by_parts<Result<Q, N>>([&](int k) DM_INLINED { return a.part[k] op b.part[k]; }); \
  }                                                                                          \
  template <int Q, int N>                                                                    \
  DM_INLINE Result<Q, N> operator op(Abreast<Q, N> a, double b) {                            \
    return by_parts<Result<Q, N>>([&](int k) DM_INLINED { return a.part[k] op b; });         \
  }                                                                                          \
  template <int Q, int N>                                                                    \
  DM_INLINE Result<Q, N> operator op(double a, Abreast<Q, N> b) {                            \
    return by_parts<Result<Q, N>>([&](int k) DM_INLINED { return a op b.part[k]; });         \
  }
DM_ABREAST_OPERATOR(Abreast, +)
DM_ABREAST_OPERATOR(Abreast, -)
DM_ABREAST_OPERATOR(Abreast, *)
DM_ABREAST_OPERATOR(Abreast, /)
DM_ABREAST_OPERATOR(AbreastMask, <)
DM_ABREAST_OPERATOR(AbreastMask, <=)
DM_ABREAST_OPERATOR(AbreastMask, >)
DM_ABREAST_OPERATOR(AbreastMask, ==)
DM_ABREAST_OPERATOR(AbreastMask, !=)
#undef DM_ABREAST_OPERATOR

template <int Q, int N>
DM_INLINE Abreast<Q, N> operator-(Abreast<Q, N> x) {
  return by_parts<Abreast<Q, N>>([&](int k) DM_INLINED { return -x.part[k]; });
}
template <int Q, int N>
DM_INLINE void operator+=(Abreast<Q, N> &a, Abreast<Q, N> b) {
  a = a + b;
}
template <int Q, int N>
DM_INLINE AbreastMask<Q, N> operator&(AbreastMask<Q, N> a, AbreastMask<Q, N> b) {
  return by_parts<AbreastMask<Q, N>>([&](int k) DM_INLINED { return a.part[k] & b.part[k]; });
}
template <int Q, int N>
DM_INLINE Abreast<Q, N> select(AbreastMask<Q, N> m, Abreast<Q, N> yes, Abreast<Q, N> no) {
  return by_parts<Abreast<Q, N>>([&](int k)
                                     DM_INLINED { return m.part[k] ? yes.part[k] : no.part[k]; });
}
template <int Q, int N>
DM_INLINE Abreast<Q, N> fused(Abreast<Q, N> a, Abreast<Q, N> b, Abreast<Q, N> c) {
  return by_parts<Abreast<Q, N>>([&](int k)
                                     DM_INLINED { return fused(a.part[k], b.part[k], c.part[k]); });
}
template <int Q, int N>
DM_INLINE Abreast<Q, N> exp(Abreast<Q, N> x) {
  return by_parts<Abreast<Q, N>>([&](int k) DM_INLINED { return exp(x.part[k]); });
}
template <int Q, int N>
DM_INLINE Abreast<Q, N> root_of(Abreast<Q, N> x) {
  return by_parts<Abreast<Q, N>>([&](int k) DM_INLINED { return root_of(x.part[k]); });
}

template <int Q, int N>
DM_INLINE void set(Abreast<Q, N> &x, Abreast<Q, N> constant) {
  x = constant;
}
template <int Q, int N>
DM_INLINE void set(Abreast<Q, N> &x, double constant) {
  x = constant - Abreast<Q, N>{};
}

// The vector whose lane i is x[pick(i)].
template <int kWidth, IsVector V, class Pick>
DM_INLINE auto permuted(V x, Pick) {
#ifdef __AVX512F__
  // GCC would widen a pair by way of the stack.
  if constexpr (kWidth == 8 && kWidthOf<V> == 2)
    return permuted<8>(_mm512_maskz_broadcast_f64x2(0xff, x),
                       [](int i) { return i / 2 * 2 + Pick{}(i); });
  else
#endif
    return [&]<int... i>(std::integer_sequence<int, i...>) DM_INLINED {
      return __builtin_shufflevector(x, x, Pick{}(i)...);
    }(std::make_integer_sequence<int, kWidth>{});
}

// N numbers of a table, each for all the points.
template <int Q, int N>
DM_INLINE Abreast<Q, N> load(const double *x, Abreast<Q, N>) {
  using Result = Abreast<Q, N>;
  constexpr int each = Result::kWidth / Q;
  return by_parts<Result>([&](int k) DM_INLINED {
    if constexpr (each == 1) {
      return filled<typename VectorOf<Q>::Numbers>(x[k]);
    } else {
      typename VectorOf<each>::Numbers numbers;
      __builtin_memcpy(&numbers, x + each * k, sizeof numbers);
      return permuted<Result::kWidth>(numbers, [](int i) { return i / Q; });
    }
  });
}

// N copies of one number.
template <int N, int Q>
DM_INLINE Abreast<Q, N> repeated(Points<Q> x) {
  const auto part = permuted<Abreast<Q, N>::kWidth>(x.part[0], [](int i) { return i % Q; });
  return by_parts<Abreast<Q, N>>([&](int) DM_INLINED { return part; });
}
template <int Q>
DM_INLINE Abreast<Q, kLanes> splat(Points<Q> x) {
  return repeated<kLanes>(x);
}

// The first half of the numbers if `which` is 0, and the second if it is 1.
template <int which, int Q, int N>
DM_INLINE Abreast<Q, N / 2> half(Abreast<Q, N> x) {
  using Half = Abreast<Q, N / 2>;
  if constexpr (Abreast<Q, N>::kParts > 1)
    return by_parts<Half>([&](int k) DM_INLINED { return x.part[which * Half::kParts + k]; });
  else
    return {{permuted<Half::kWidth>(x.part[0], [](int i) { return which * Q * N / 2 + i; })}};
}

template <int Q, int N>
DM_INLINE Abreast<Q, 2 * N> join(Abreast<Q, N> a, Abreast<Q, N> b) {
  using Whole = Abreast<Q, 2 * N>;
  constexpr int own = Abreast<Q, N>::kParts;
  if constexpr (Whole::kParts > 1)
    return by_parts<Whole>([&](int k) DM_INLINED { return k < own ? a.part[k] : b.part[k - own]; });
  else
    return [&]<int... i>(std::integer_sequence<int, i...>) DM_INLINED {
      return Whole{{__builtin_shufflevector(a.part[0], b.part[0], i...)}};
    }(std::make_integer_sequence<int, Whole::kWidth>{});
}
template <int Q>
DM_INLINE Abreast<Q, kLanes> join(Points<Q> a, Points<Q> b, Points<Q> c, Points<Q> d) {
  return join(join(a, b), join(c, d));
}

// In the order of sum(Lanes).
template <int Q>
DM_INLINE Points<Q> sum(Abreast<Q, kLanes> x) {
  const Abreast<Q, 2> pairs = half<0>(x) + half<1>(x);
  return half<0>(pairs) + half<1>(pairs);
}

template <int Q>
DM_INLINE Points<Q> lane(Abreast<Q, kLanes> x, int i) {
  const Abreast<Q, 2> pair = i < 2 ? half<0>(x) : half<1>(x);
  return i % 2 ? half<1>(pair) : half<0>(pair);
}
template <int Q>
DM_INLINE Points<Q> lane_at(const Abreast<Q, kLanes> *x, size_t i) {
  return reinterpret_cast<const Points<Q> *>(x)[i];
}
template <int Q>
DM_INLINE void add_at(Abreast<Q, kLanes> *x, size_t i, Points<Q> y) {
  reinterpret_cast<Points<Q> *>(x)[i] += y;
}

// To and from four numbers in a row, which need not be aligned as one vector.
template <int Q>
DM_INLINE void store(Points<Q> *to, Abreast<Q, kLanes> x) {
  double *const numbers = reinterpret_cast<double *>(to);
  for (int k = 0; k < x.kParts; ++k)
    __builtin_memcpy(numbers + x.kWidth * k, &x.part[k], sizeof x.part[k]);
}
template <int Q>
DM_INLINE Abreast<Q, kLanes> fetch(const Points<Q> *from) {
  using Result = Abreast<Q, kLanes>;
  return by_parts<Result>([&](int k) DM_INLINED {
    typename VectorOf<Result::kWidth>::Numbers part;
    __builtin_memcpy(&part, reinterpret_cast<const double *>(from) + Result::kWidth * k,
                     sizeof part);
    return part;
  });
}

// Covers begin..end with calls of run<Q>(begin, end), for Q from the width of a register down to 1.
// Each has a multiple of Q points, or a few less where spare lanes cost less than another pass.
template <int Q = kRegisterWidth, class Run>
DM_INLINE void by_widths(int64_t begin, int64_t end, int64_t widest, Run run) {
  const int64_t left = (end - begin) % Q;
  const bool is_too_wide = Q > 1 && Q > widest, is_nearly_full = 4 * left >= 3 * Q;
  const int64_t stop = is_too_wide ? begin : is_nearly_full ? end : end - left;
  if (begin < stop) run.template operator()<Q>(begin, stop);
  if constexpr (Q > 1)
    if (stop < end) by_widths<Q / 2>(stop, end, widest, run);
}

}  // namespace dualmode::simd::DM_BUILD
