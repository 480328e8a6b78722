// What lanes.h offers for four doubles, for one. A formula that is a template over the two serves
// the vector builds and the GPU.
#pragma once

#include <math.h>

#include <cstdint>

#include "simd/inline.h"

namespace dualmode::simd::DM_BUILD {

constexpr int kLanes = 4;

#if defined(__CUDA_ARCH__) || defined(__FMA__) || defined(__aarch64__)
constexpr bool kHasFusedArithmetic = true;
#else
constexpr bool kHasFusedArithmetic = false;
#endif

// a b + c, in one instruction and with one rounding if the build has such an instruction.
DM_INLINE double fused(double a, double b, double c) {
  return kHasFusedArithmetic ? ::fma(a, b, c) : a * b + c;
}

// The second argument picks the type.
DM_INLINE double load(const double *x, double) { return *x; }
DM_INLINE double select(bool m, double yes, double no) { return m ? yes : no; }
DM_INLINE double multiply_add(double a, double b, double c) { return ::fma(a, b, c); }
DM_INLINE double exp(double x) { return x < -708 ? 0 : ::exp(x); }
DM_INLINE double root_of(double x) { return ::sqrt(x); }
DM_INLINE double log(double x) { return ::log(x); }

}  // namespace dualmode::simd::DM_BUILD
