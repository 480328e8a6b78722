// The map of dualmode/density/warp.py, four entries at a time, with its derivatives by s.
#pragma once

#include "simd/lanes.h"

namespace dualmode::chart::DM_BUILD {

using namespace simd::DM_BUILD;

struct Warped {
  Lanes w;
  Lanes log_slope;
  Lanes slope;  // dw
  Lanes tilt;   // d log_slope
  Lanes bend;   // d tilt
};

DM_INLINE Warped warp(Lanes s, Lanes cosh, Lanes sinh) {
  constexpr double kReach = 3;
  if (all(sinh == 0)) return {s, Lanes{}, splat(1.0), Lanes{}, Lanes{}};

  Lanes radius = s * s + kReach * kReach;
  for (int i = 0; i < kLanes; ++i) radius[i] = __builtin_sqrt(radius[i]);
  const Lanes inverse = 1 / radius, slope = cosh + sinh * s * inverse;
  const Lanes tilt = kReach * kReach * sinh * inverse * inverse * inverse / slope;
  return {.w = s * cosh + (radius - kReach) * sinh,
          .log_slope = log(slope),
          .slope = slope,
          .tilt = tilt,
          .bend = -tilt * (3 * s * inverse * inverse + tilt)};
}

}  // namespace dualmode::chart::DM_BUILD
