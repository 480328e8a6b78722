/* A kernel from a function that you already have:
 *
 *   double f(const double *x, double *grad);   // of n numbers; fills in the gradient
 *   DM_SCALAR_KERNEL(my_kernel, f, n, DM_DENSITY);
 *
 * dualmode.load_kernel(library, "my_kernel") then has forward and reverse mode. The last argument is
 * 0, or any of DM_DENSITY and DM_THREAD_SAFE. Returning NaN rejects the point.
 */
#ifndef DUALMODE_SCALAR_H
#define DUALMODE_SCALAR_H

#include "kernel.h"

static inline int32_t dm_scalar_shapes(const dm_call *call, dm_shape *out, int64_t n) {
  const dm_array *x = call->primals;
  if (x->dtype != DM_FLOAT64 || x->rank != 1 || x->size != n) {
    snprintf(call->message, call->message_size, "x must be a float64 vector of length %lld",
             (long long)n);
    return DM_ERROR;
  }
  out->dtype = DM_FLOAT64;
  out->rank = 0;
  return DM_OK;
}

#define DM_SCALAR_KERNEL(name, f, n, flags)                                                    \
  static int32_t name##_shapes(const dm_call *call, dm_shape *out) {                           \
    return dm_scalar_shapes(call, out, n);                                                     \
  }                                                                                            \
  static int32_t name##_rule(const dm_call *call) {                                            \
    const double y = f((const double *)call->primals[0].data, (double *)call->results[1].data); \
    *(double *)call->results[0].data = y;                                                      \
    return y == y ? DM_OK : DM_REJECT;                                                         \
  }                                                                                            \
  DM_EXPORT const dm_kernel name = {sizeof(dm_kernel), DM_ABI_VERSION, flags, 1, 1, 0, 0, 0,   \
                                    NULL, name##_shapes, NULL, NULL, NULL, NULL, NULL,         \
                                    name##_rule, NULL, NULL}

#endif
