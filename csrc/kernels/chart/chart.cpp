#include "kernels/chart/chart.h"

#include "host/registry.h"

namespace dualmode::chart {
namespace {

int32_t shapes(const dm_call *call, dm_shape *out) {
  const dm_array &u = call->primals[kPosition], &frame = call->primals[kFrame],
                 &factor = call->primals[kFactor], &index = call->primals[kIndex],
                 &base = call->primals[kBase];
  auto real = [](const dm_array &x, int rank) {
    return x.rank == rank && (x.dtype == DM_FLOAT32 || x.dtype == DM_FLOAT64);
  };
  const int64_t groups = (u.size + 3) / 4, tiles = groups * (groups + 1) / 2;
  const bool tiled = real(factor, 3) && (factor.size == 0 || factor.size == 4 * 4 * tiles);
  const bool low_rank = real(factor, 2) && factor.shape[1] == 4 * groups + 1;
  if (!(real(u, 1) && real(base, 1) && real(frame, 2) && frame.shape[0] == kFrameRows &&
        frame.shape[1] == u.size && (tiled || low_rank) && index.dtype == DM_INT32 &&
        index.size == u.size))
    return dm_fail(call, "the position doesn't fit the chart");
  out[0] = {u.dtype, 1, {base.size}};
  out[1] = {u.dtype, 0};
  out[2] = {u.dtype, 1, {2 * u.size}};  // the residual: dx/ds, then d(log Jacobian)/ds
  return DM_OK;
}

}  // namespace

void add_kernels() {
  const dm_kernel kernel = {.struct_size = sizeof(dm_kernel),
                            .abi_version = DM_ABI_VERSION,
                            .flags = DM_THREAD_SAFE | DM_BATCHED | DM_SPARSE,
                            .n_primals = 5,
                            .n_outputs = 2,
                            .n_residuals = 1,
                            .nondifferentiable = ~uint64_t{1},
                            .shapes = shapes,
                            .value = [](const dm_call *call) { return DM_DISPATCH(value)(call); },
                            .jvp = [](const dm_call *call) { return DM_DISPATCH(jvp)(call); },
                            .vjp = [](const dm_call *call) { return DM_DISPATCH(vjp)(call); },
                            .hvp = [](const dm_call *call) { return DM_DISPATCH(hvp)(call); }};
  add_kernel("chart", &kernel);
}

}  // namespace dualmode::chart
