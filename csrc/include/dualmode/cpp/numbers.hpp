// The scalar types that carry derivatives.
//
// Each has a `value`, and `chain` functions that make a result from its value and its partial
// derivatives. The value is a double, or for second derivatives a Dual. All the arithmetic
// is written once, in terms of those.
#pragma once

#include <compare>
#include <limits>
#include <type_traits>

#include "memory.hpp"

namespace dm {

// Whether X carries derivatives.
template <class X>
concept Active = X::is_active;

template <class X>
concept Plain = std::is_arithmetic_v<X>;

// The number without its derivatives.
template <class X>
  requires Plain<X> || Active<X>
DM_DETAIL_INLINE double value_of(const X &x) {
  if constexpr (Active<X>)
    return value_of(x.value);
  else
    return x;
}

// The tangents of several directions. They are held in vectors no wider than the processor's, since
// GCC takes wider ones through memory. Their loose alignment keeps a Dual at 72 bytes.
constexpr int kLanes = 8;
struct Lanes {
#if defined(__AVX512F__)
  static constexpr int kWidth = 8;
#elif defined(__AVX__)
  static constexpr int kWidth = 4;
#else
  static constexpr int kWidth = 2;
#endif
  typedef double Vector __attribute__((vector_size(kWidth * sizeof(double)), aligned(8)));
  Vector parts[kLanes / kWidth]{};

  double operator[](int lane) const { return parts[lane / kWidth][lane % kWidth]; }
  void set(int lane, double tangent) { parts[lane / kWidth][lane % kWidth] = tangent; }

  DM_DETAIL_INLINE friend Lanes operator+(const Lanes &a, const Lanes &b) {
    Lanes sum;
#pragma GCC unroll 4
    for (int i = 0; i < kLanes / kWidth; ++i) sum.parts[i] = a.parts[i] + b.parts[i];
    return sum;
  }
  DM_DETAIL_INLINE friend Lanes operator*(double a, const Lanes &b) {
    Lanes product;
#pragma GCC unroll 4
    for (int i = 0; i < kLanes / kWidth; ++i) product.parts[i] = a * b.parts[i];
    return product;
  }
};

// Forward mode: a value, and its derivative along one direction or along several.
template <class Value, class Tangent = Value>
struct Dual {
  static constexpr bool is_active = true;
  Value value{};
  Tangent tangent{};

  constexpr Dual() = default;
  constexpr Dual(double constant) : value(constant) {}
  constexpr Dual(const Value &value, const Tangent &tangent) : value(value), tangent(tangent) {}
};

namespace detail {

// A slope times a tangent, where what doesn't move stays still even on an infinite slope. So
// sqrt(data) at 0, or log of a constant 0, doesn't make every derivative NaN.
DM_DETAIL_INLINE double carefully(double slope, double tangent) {
  return tangent == 0 ? 0 : slope * tangent;
}

DM_DETAIL_INLINE Lanes carefully(double slope, const Lanes &tangent) {
  if (__builtin_isfinite(slope)) [[likely]]
    return slope * tangent;
  Lanes product;
#pragma GCC unroll 4
  for (int i = 0; i < kLanes / Lanes::kWidth; ++i) {
    const Lanes::Vector part = tangent.parts[i];
    product.parts[i] = part == 0 ? part : slope * part;
  }
  return product;
}

template <class Tangent>
DM_DETAIL_INLINE Dual<double, Tangent> carefully(double slope,
                                                 const Dual<double, Tangent> &tangent) {
  return {carefully(slope, tangent.value), carefully(slope, tangent.tangent)};
}

template <class Tangent>
DM_DETAIL_INLINE Dual<double, Tangent> carefully(const Dual<double, Tangent> &slope,
                                                 const Dual<double, Tangent> &tangent) {
  Dual<double, Tangent> product = carefully(slope.value, tangent);
  if (tangent.value != 0) product.tangent = product.tangent + tangent.value * slope.tangent;
  return product;
}

// How a `chain` multiplies. A sum or product has an infinite slope only where it is infinite.
struct Careful {
  DM_DETAIL_INLINE static auto times(const auto &slope, const auto &tangent) {
    return carefully(slope, tangent);
  }
};

struct Quick {
  DM_DETAIL_INLINE static auto times(const auto &slope, const auto &tangent) {
    return slope * tangent;
  }
};

}  // namespace detail

template <class How, class Value, class Tangent>
DM_DETAIL_INLINE Dual<Value, Tangent> chain(How, const Value &y, const Dual<Value, Tangent> &x,
                                            const auto &by_x) {
  return {y, How::times(by_x, x.tangent)};
}

template <class How, class Value, class Tangent>
DM_DETAIL_INLINE Dual<Value, Tangent> chain(How, const Value &y, const Dual<Value, Tangent> &a,
                                            const auto &by_a, const Dual<Value, Tangent> &b,
                                            const auto &by_b) {
  return {y, How::times(by_a, a.tangent) + How::times(by_b, b.tangent)};
}

template <Active X>
DM_DETAIL_INLINE X operator+(const X &x) {
  return x;
}
template <Active X>
DM_DETAIL_INLINE X operator-(const X &x) {
  return chain(detail::Quick{}, -x.value, x, -1.0);
}

template <Active X>
DM_DETAIL_INLINE X operator+(const X &a, const X &b) {
  return chain(detail::Quick{}, a.value + b.value, a, 1.0, b, 1.0);
}
template <Active X>
DM_DETAIL_INLINE X operator+(const X &a, double b) {
  return chain(detail::Quick{}, a.value + b, a, 1.0);
}
template <Active X>
DM_DETAIL_INLINE X operator+(double a, const X &b) {
  return b + a;
}

template <Active X>
DM_DETAIL_INLINE X operator-(const X &a, const X &b) {
  return chain(detail::Quick{}, a.value - b.value, a, 1.0, b, -1.0);
}
template <Active X>
DM_DETAIL_INLINE X operator-(const X &a, double b) {
  return a + -b;
}
template <Active X>
DM_DETAIL_INLINE X operator-(double a, const X &b) {
  return chain(detail::Quick{}, a - b.value, b, -1.0);
}

template <Active X>
DM_DETAIL_INLINE X operator*(const X &a, const X &b) {
  return chain(detail::Quick{}, a.value * b.value, a, b.value, b, a.value);
}
template <Active X>
DM_DETAIL_INLINE X operator*(const X &a, double b) {
  return chain(detail::Quick{}, a.value * b, a, b);
}
template <Active X>
DM_DETAIL_INLINE X operator*(double a, const X &b) {
  return b * a;
}

template <Active X>
DM_DETAIL_INLINE X operator/(const X &a, const X &b) {
  const auto y = a.value / b.value, inverse = 1 / b.value;
  return chain(detail::Careful{}, y, a, inverse, b, -y * inverse);
}
template <Active X>
DM_DETAIL_INLINE X operator/(const X &a, double b) {
  return chain(detail::Quick{}, a.value / b, a, 1 / b);
}
template <Active X>
DM_DETAIL_INLINE X operator/(double a, const X &b) {
  const auto y = a / b.value;
  return chain(detail::Careful{}, y, b, -y / b.value);
}

template <Active X>
DM_DETAIL_INLINE X &operator+=(X &a, const auto &b) {
  return a = a + b;
}
template <Active X>
DM_DETAIL_INLINE X &operator-=(X &a, const auto &b) {
  return a = a - b;
}
template <Active X>
DM_DETAIL_INLINE X &operator*=(X &a, const auto &b) {
  return a = a * b;
}
template <Active X>
DM_DETAIL_INLINE X &operator/=(X &a, const auto &b) {
  return a = a / b;
}

// Comparisons see only values, so every rule takes the same branches.
template <Active X, class Other>
  requires Plain<Other> || Active<Other>
DM_DETAIL_INLINE bool operator==(const X &a, const Other &b) {
  return value_of(a) == value_of(b);
}
template <Active X, class Other>
  requires Plain<Other> || Active<Other>
DM_DETAIL_INLINE std::partial_ordering operator<=>(const X &a, const Other &b) {
  return value_of(a) <=> value_of(b);
}

}  // namespace dm

// The primary template would answer 0 for every limit.
template <class Value, class Tangent>
struct std::numeric_limits<dm::Dual<Value, Tangent>> : std::numeric_limits<double> {};
