// Elementwise functions of packs.
#pragma once

#include "kernels/linear/packs.h"

namespace dualmode::linear::DM_BUILD {

// Of the coefficients from the constant one up.
template <class Pack, int kCount>
DM_INLINE Pack polynomial(const Pack &x, const double (&coefficients)[kCount]) {
  static_assert(kCount % 2 == 1);
  const Pack square = x * x;  // the even and the odd powers are two short chains
  Pack even = coefficients[kCount - 1], odd = coefficients[kCount - 2];
#pragma GCC unroll 8
  for (int i = kCount - 3; i >= 0; i -= 2) {
    even = even * square + coefficients[i];
    if (i > 0) odd = odd * square + coefficients[i - 1];
  }
  return even + x * odd;
}

constexpr double inverse_factorial(int n) { return n ? inverse_factorial(n - 1) / n : 1; }

// sinh(x) / x, as a series in x² that reaches rounding error for |x| up to 1.
constexpr double kSinhOverX[] = {
    inverse_factorial(1),  inverse_factorial(3),  inverse_factorial(5),
    inverse_factorial(7),  inverse_factorial(9),  inverse_factorial(11),
    inverse_factorial(13), inverse_factorial(15), inverse_factorial(17)};

// cosh(x), likewise for |x| up to π/4.
constexpr double kCosh[] = {inverse_factorial(0),  inverse_factorial(2),  inverse_factorial(4),
                            inverse_factorial(6),  inverse_factorial(8),  inverse_factorial(10),
                            inverse_factorial(12), inverse_factorial(14), inverse_factorial(16)};

template <class T>
DM_INLINE T exponential(const T &x) {
  return dm::exp(x);
}
DM_INLINE Four exponential(const Four &x) { return Four::Vector(lanes::exp(x.x)); }
DM_INLINE DualFour exponential(const DualFour &x) {
  const Four y = exponential(x.value);
  return {y, y * x.tangent};
}

template <class T>
DM_INLINE T reciprocal(const T &x) {
  return 1 / x;
}
DM_INLINE Four reciprocal(const Four &x) { return Four::Vector(1 / x.x); }
// A dual number's own division spends time on infinities.
template <class Value>
  requires std::is_same_v<Value, double> || std::is_same_v<Value, Four>
DM_INLINE dm::Dual<Value> reciprocal(const dm::Dual<Value> &x) {
  const Value y = reciprocal(x.value);
  return {y, -(y * x.tangent) * y};
}

DM_INLINE Four magnitude(const Four &x) { return Four::Vector(lanes::Bits(x.x) << 1 >> 1); }

DM_INLINE const Four &values_of(const Four &x) { return x; }
DM_INLINE const Four &values_of(const DualFour &x) { return x.value; }

template <class Pack>
struct Phase {
  Pack sine, cosine;
};

template <class T>
DM_INLINE Phase<T> phase_of(const T &angle) {
  return {dm::sin(angle), dm::cos(angle)};
}

// Takes out the nearest multiple of π/2, which is split in three so that the first products are
// exact.
DM_INLINE Phase<Four> phase_of(const Four &angle) {
  using lanes::Bits, lanes::Mask;
  using Vector = Four::Vector;
  constexpr double largest = 1e6, rounder = 0x1.8p52;
  constexpr double high = 0x1.921fb544p0, middle = 0x1.0b4611a6p-34, low = 0x1.3198a2e037073p-69;
  if (!lanes::all(angle.x * angle.x < largest * largest)) [[unlikely]] {
    Vector sine{}, cosine{};
    for (int i = 0; i < 4; ++i) {
      sine[i] = ::sin(angle.x[i]);
      cosine[i] = ::cos(angle.x[i]);
    }
    return {sine, cosine};
  }
  const Vector shifted = angle.x * (2 / std::numbers::pi) + rounder, k = shifted - rounder;
  const Four rest = angle.x - k * high - k * middle - k * low, minus_square = -(rest * rest);
  const Vector sine = (rest * polynomial(minus_square, kSinhOverX)).x;
  const Vector cosine = polynomial(minus_square, kCosh).x;
  const Bits quadrant = Bits(shifted);
  const Mask is_odd = Mask(-(quadrant & 1));
  return {Vector(Bits(lanes::select(is_odd, cosine, sine)) ^ (quadrant & 2) << 62),
          Vector(Bits(lanes::select(is_odd, sine, cosine)) ^ ((quadrant + 1) & 2) << 62)};
}

DM_INLINE Phase<DualFour> phase_of(const DualFour &angle) {
  const auto [sine, cosine] = phase_of(angle.value);
  return {{sine, cosine * angle.tangent}, {cosine, -sine * angle.tangent}};
}

// Where |x| < 1, as a mask for `all`, `none` and `select`.
template <class T>
DM_INLINE bool is_below_one(const T &x) {
  return ::fabs(value_of(x)) < 1;
}
DM_INLINE lanes::Mask is_below_one(const Four &x) { return x.x * x.x < 1; }
DM_INLINE lanes::Mask is_below_one(const DualFour &x) { return is_below_one(x.value); }

DM_INLINE bool all(bool mask) { return mask; }
DM_INLINE bool all(lanes::Mask mask) { return lanes::all(mask); }
DM_INLINE bool none(bool mask) { return !mask; }
DM_INLINE bool none(lanes::Mask mask) { return lanes::all(~mask); }

template <class T>
DM_INLINE T select(bool mask, const T &yes, const T &no) {
  return mask ? yes : no;
}
DM_INLINE Four select(lanes::Mask mask, const Four &yes, const Four &no) {
  return Four::Vector(lanes::select(mask, yes.x, no.x));
}
DM_INLINE DualFour select(lanes::Mask mask, const DualFour &yes, const DualFour &no) {
  return {select(mask, yes.value, no.value), select(mask, yes.tangent, no.tangent)};
}

}  // namespace dualmode::linear::DM_BUILD
