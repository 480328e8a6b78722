// The compiler's vector types at each width that a register has, and what is alike for all of them.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "simd/scalars.h"

namespace dualmode::simd::DM_BUILD {

// The doubles in the widest register, and how many such registers there are.
#if defined(__AVX512F__)
constexpr int kRegisterWidth = 8, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kRegisterWidth = 4, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kRegisterWidth = 2, kRegisters = 32;
#else
constexpr int kRegisterWidth = 2, kRegisters = 16;
#endif

template <int kWidth>
struct VectorOf {
  typedef double Numbers __attribute__((vector_size(8 * kWidth)));
  typedef uint64_t Bits __attribute__((vector_size(8 * kWidth)));
};

template <class V>
concept IsVector = requires(V x) {
  x[0] + 1.0;
  -x;
};

template <IsVector V>
constexpr int kWidthOf = sizeof(V) / sizeof(double);

template <IsVector V>
DM_INLINE V filled(double x) {
  return x - V{};  // unlike a sum with 0, this is x even if that is -0, so it costs nothing
}

template <IsVector V>
DM_INLINE V fused(V a, V b, V c) {
#if defined(__AVX512F__)
  if constexpr (kWidthOf<V> == 8) return _mm512_fmadd_pd(a, b, c);
#endif
#if defined(__FMA__)
  if constexpr (kWidthOf<V> == 4) return _mm256_fmadd_pd(a, b, c);
  if constexpr (kWidthOf<V> == 2) return _mm_fmadd_pd(a, b, c);
#endif
  if constexpr (!kHasFusedArithmetic) return a * b + c;
  for (int i = 0; i < kWidthOf<V>; ++i) c[i] = fused(a[i], b[i], c[i]);
  return c;
}

template <IsVector V>
DM_INLINE V root_of(V x) {
  for (int i = 0; i < kWidthOf<V>; ++i) x[i] = __builtin_sqrt(x[i]);
  return x;
}

// c0 + c1 x
template <IsVector V>
DM_INLINE V line(V x, double c0, double c1) {
  return fused(x, filled<V>(c1), filled<V>(c0));
}

// c0 + c1 x + c2 x^2 + c3 x^3, given x^2 too.
template <IsVector V>
DM_INLINE V cubic(V x, V x2, double c0, double c1, double c2, double c3) {
  return fused(x2, line(x, c2, c3), line(x, c0, c1));
}

constexpr double kLog2High = 0x1.62e42feep-1;  // few enough bits that k times it is exact
constexpr double kLog2Low = 0x1.a39ef35793c76p-33;

// exp(x) = 2^k exp(r) with |r| <= log(2) / 2, where 14 terms of the series reach rounding error.
// Results below 3e-308 are 0, and those above 8e307 infinite.
template <IsVector V>
DM_INLINE V exp(V x) {
  using Bits = typename VectorOf<kWidthOf<V>>::Bits;
  constexpr double rounder = 0x1.8p52;  // adding it leaves the nearest integer in the low bits
  constexpr double inverse_log2 = 0x1.71547652b82fep0;
  const V shifted = line(x, rounder, inverse_log2), k = shifted - rounder;
  const V r = fused(k, filled<V>(-kLog2Low), fused(k, filled<V>(-kLog2High), x));
  const V r2 = r * r, r4 = r2 * r2;
  const V low = cubic(r, r2, 1. / 2, 1. / 6, 1. / 24, 1. / 120);
  const V middle = cubic(r, r2, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880);
  const V high = cubic(r, r2, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
  const V series = 1 + fused(r2, fused(r4, fused(r4, high, middle), low), r);
  const V result = series * V((Bits(shifted) + 1023) << 52);
  const Bits is_small = Bits(x < -708), is_large = Bits(x > 709);
  return V((Bits(result) & ~(is_small | is_large)) | (Bits(filled<V>(INFINITY)) & is_large));
}

}  // namespace dualmode::simd::DM_BUILD
