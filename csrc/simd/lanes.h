// Four doubles at a time, in the compiler's portable vector type.
//
// The width is the same in every build, so that a packed table suits any processor. Published
// HistFactory models have short rows, which eight lanes would fill with padding.
#pragma once

#include "simd/vectors.h"

namespace dualmode::simd::DM_BUILD {

// Aligned as a double only, so that one can be read from anywhere in a caller's array. Template
// deduction forgets that, so never pass a pointer into such an array to a template.
typedef double Lanes __attribute__((vector_size(32), aligned(8), may_alias));
typedef int64_t Mask __attribute__((vector_size(32)));
typedef uint64_t Bits __attribute__((vector_size(32)));

DM_INLINE const Lanes *lanes(const double *x) { return reinterpret_cast<const Lanes *>(x); }
DM_INLINE Lanes load(const double *x, Lanes) { return *lanes(x); }
DM_INLINE Lanes splat(double x) { return Lanes{x, x, x, x}; }
DM_INLINE double lane(Lanes x, int i) { return x[i]; }
DM_INLINE double sum(Lanes x) { return (x[0] + x[2]) + (x[1] + x[3]); }
DM_INLINE Lanes join(double a, double b, double c, double d) { return Lanes{a, b, c, d}; }
DM_INLINE bool all(Mask m) { return (m[0] & m[2]) & (m[1] & m[3]); }
DM_INLINE Lanes select(Mask m, Lanes yes, Lanes no) {
  return Lanes((Mask(yes) & m) | (Mask(no) & ~m));
}

// With one rounding, in every build.
DM_INLINE Lanes multiply_add(Lanes a, Lanes b, Lanes c) {
  for (int i = 0; i < kLanes; ++i) c[i] = __builtin_fma(a[i], b[i], c[i]);
  return c;
}

// For positive normal x only. log(x) = k log(2) + 2 atanh(s) with s = (m - 1) / (m + 1), where
// x = 2^k m and m lies within a factor of sqrt(2) of 1.
DM_INLINE Lanes log(Lanes x) {
  constexpr uint64_t one = 0x3ff0000000000000, root_half = 0x3fe6a09e667f3bcd;
  constexpr uint64_t two_to_52 = 0x4330000000000000;  // its low bits count in ones
  const Bits biased = (Bits(x) + (one - root_half)) >> 52;
  const Lanes m = Lanes(Bits(x) - (biased << 52) + one);
  const Lanes k = Lanes(biased | two_to_52) - (0x1p52 + 1023);
  const Lanes f = m - 1, s = f / (m + 1), z = s * s, z2 = z * z, z4 = z2 * z2;
  const Lanes low = cubic(z, z2, 2. / 3, 2. / 5, 2. / 7, 2. / 9);
  const Lanes middle = cubic(z, z2, 2. / 11, 2. / 13, 2. / 15, 2. / 17);
  const Lanes tail = z * fused(z4, fused(z4, line(z, 2. / 19, 2. / 21), middle), low);
  const Lanes rest = fused(k, splat(kLog2Low), fused(s, tail - f, f));  // 2 s = f - s f
  return fused(k, splat(kLog2High), rest);
}

// For x above -1. The second term puts back what rounding took from 1 + x.
DM_INLINE Lanes log1p(Lanes x) {
  const Lanes rounded = 1 + x;
  return log(rounded) + (x - (rounded - 1)) / rounded;
}

}  // namespace dualmode::simd::DM_BUILD
