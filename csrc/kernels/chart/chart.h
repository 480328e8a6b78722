// The map from a sampler's coordinates to a model's, in one call:
//
//   chart(u, frame, factor, index, base) -> x, log Jacobian
//
// With z = origin + scale * (factor u), x is `base` with x[index] = the soft bounds of z; see
// soft_bounds.h. The rows of `frame` are lower, upper, corner, origin and scale. `factor` is
// lower triangular, as its 4 x 4 tiles on and below the diagonal, row by row; an
// empty one is the identity. The log Jacobian leaves out its constant part. Only u has a
// derivative.
#pragma once

#include "dualmode/kernel.h"
#include "simd/builds.h"

namespace dualmode::chart {

enum Primal { kPosition, kFrame, kFactor, kIndex, kBase };
enum FrameRow { kLower, kUpper, kCorner, kOrigin, kScale, kFrameRows };

DM_DECLARE(int32_t value(const dm_call *); int32_t jvp(const dm_call *);
           int32_t vjp(const dm_call *); int32_t hvp(const dm_call *))

void add_kernels();

}  // namespace dualmode::chart
