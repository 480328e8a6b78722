// Hessian-vector products from a kernel's dense `hessian` rule.
//
// jax.hessian and its like ask for one product per parameter, as a batch at one point. Answering
// that batch here gives every framework the dense kernel, with no special case in any of them.
#pragma once

#include "host/frame.h"
#include "host/registry.h"

namespace dualmode {

// How many consecutive points of an hvp batch one Hessian should serve; 0 to run `hvp` itself.
int64_t points_per_hessian(Frame &frame);

void hvp_from_hessian(Registered &entry, Frame &frame, int64_t begin, int64_t end);

}  // namespace dualmode
