// A call's x, with the tangents that the scalar type T has room for.
#pragma once

#include "kernels/products/products.h"
#include "simd/wide.h"

namespace dualmode::products::DM_BUILD {

using namespace simd::DM_BUILD;

template <class T, class Real>
struct Input {
  const Real *__restrict x, *__restrict t, *__restrict t2;

  explicit Input(const dm_call *call)
      : x(static_cast<const Real *>(call->primals->data)),
        t(static_cast<const Real *>(call->tangents->data)),
        t2(static_cast<const Real *>(call->tangents2->data)) {}

  DM_INLINE T operator[](int64_t i) const {
    if constexpr (sizeof(T) == sizeof(Second))
      return {{x[i], t[i]}, {t2[i], 0}};
    else if constexpr (sizeof(T) == sizeof(First))
      return {x[i], t[i]};
    else
      return x[i];
  }
};

// Calls run(x, cotangent, result) with the call's own float type.
template <class T, class Run>
DM_INLINE int32_t with_arrays(const dm_call *call, Run run) {
  auto as = [&]<class Real>(Real) {
    run(Input<T, Real>(call), static_cast<const Real *>(call->cotangents->data),
        static_cast<Real *>(call->results->data));
  };
  if (call->primals->dtype == DM_FLOAT32)
    as(float{});
  else
    as(double{});
  return DM_OK;
}

}  // namespace dualmode::products::DM_BUILD
