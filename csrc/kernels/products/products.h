// Running products and sliding windows along one axis of a float32 or float64 array.
//
//   cumprod(x), with the option: axis, or -1 to run through the flattened array
//   window.product(x) and window.logsumexp(x), with a Window as their options
//
// None of them divides, so every derivative is exact at zeros.
#pragma once

#include "dualmode/kernel.h"
#include "simd/builds.h"

namespace dualmode::products {

// An array seen as (outer, length, inner) about one axis.
struct Axis {
  int64_t outer = 1, length = 1, inner = 1;
};

static inline Axis split(const dm_array &x, int64_t axis) {
  if (axis < 0) return {1, x.size, 1};
  Axis parts;
  for (int i = 0; i < x.rank; ++i) {
    if (i < axis)
      parts.outer *= x.shape[i];
    else if (i == axis)
      parts.length = x.shape[i];
    else
      parts.inner *= x.shape[i];
  }
  return parts;
}

enum Padding : int64_t { kExplicit, kSame, kSameLower };

// As in jax.lax.reduce_window. Padding and the holes of base dilation hold the identity.
struct Window {
  int64_t axis, width, stride, base_dilation, dilation, padding, before, after;
};

// Where the windows lie on an axis of some length.
struct Placement {
  int64_t before, padded, count;
};

static inline Placement place(const Window &w, int64_t length) {
  const int64_t reach = (w.width - 1) * w.dilation + 1;
  int64_t before = w.before, total = w.before + w.after;
  if (w.padding != kExplicit) {
    total = ((length + w.stride - 1) / w.stride - 1) * w.stride + reach - length;
    total = total > 0 ? total : 0;
    before = w.padding == kSame ? total / 2 : total - total / 2;
  }
  const int64_t padded = (length ? (length - 1) * w.base_dilation + 1 : 0) + total;
  return {before, padded, padded < reach ? 0 : (padded - reach) / w.stride + 1};
}

struct Rules {
  dm_rule value, jvp, vjp, hvp, d2;
};
DM_DECLARE(extern const Rules cumprod_rules, product_rules, logsumexp_rules)

void add_kernels();

}  // namespace dualmode::products
