// The map from a sampler's coordinates to a model's, in one call:
//
//   chart(u, frame, factor, index, base) -> x, log Jacobian
//
// With s = centre + factor u and z = origin + scale * warp(s), x is `base` with x[index] = the soft
// bounds of z; see warp.h and soft_bounds.h. FrameRow lists the rows of `frame`. `factor` is lower
// triangular, as its 4 x 4 tiles on and below the diagonal, row by row; an empty one is the
// identity. If it has two axes instead, it is I + sum (stretch - 1) v v^T, with a row for each v:
// its entries, padded to a multiple of 4, and then its stretch.
//
// The log Jacobian leaves out its constant part. Only u has a derivative.
#pragma once

#include "dualmode/kernel.h"
#include "simd/builds.h"

namespace dualmode::chart {

enum Primal { kPosition, kFrame, kFactor, kIndex, kBase };
enum FrameRow { kLower, kUpper, kCorner, kOrigin, kScale, kCentre, kCosh, kSinh, kFrameRows };

DM_DECLARE(int32_t value(const dm_call *); int32_t jvp(const dm_call *);
           int32_t vjp(const dm_call *); int32_t hvp(const dm_call *))

void add_kernels();

}  // namespace dualmode::chart
