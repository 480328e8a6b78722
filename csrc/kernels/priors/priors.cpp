#include "kernels/priors/priors.h"

#include <algorithm>
#include <cmath>

#include "host/registry.h"

namespace dualmode::priors {
namespace {

enum Primal { kPoint, kGradient, kIndex, kCoefficients };

int32_t shapes(const dm_call *call, dm_shape *out) {
  const dm_array *in = call->primals;
  const int64_t numbers = in[kIndex].size * int64_t(sizeof(Distribution) / sizeof(double));
  if (in[kPoint].dtype != DM_FLOAT64 || in[kGradient].dtype != DM_FLOAT64 ||
      in[kIndex].dtype != DM_INT32 || in[kCoefficients].dtype != DM_FLOAT64 ||
      in[kGradient].size != in[kPoint].size || in[kCoefficients].size != numbers)
    return dm_fail(call, "the priors don't fit the point");
  out[0] = {DM_FLOAT64, 0};
  out[1] = out[2] = {DM_FLOAT64, 1, {in[kPoint].size}};
  return DM_OK;
}

int32_t value(const dm_call *call) {
  const dm_array *in = call->primals;
  double total = 0;
  double *const gradient = static_cast<double *>(call->results[1].data);
  double *const curvature = static_cast<double *>(call->results[2].data);
  std::fill_n(curvature, in[kPoint].size, 0.0);
  std::copy_n(static_cast<const double *>(in[kGradient].data), in[kPoint].size, gradient);
  for (int64_t k = 0; k < in[kIndex].size; ++k) {
    const int32_t i = static_cast<const int32_t *>(in[kIndex].data)[k];
    if (i < 0 || i >= in[kPoint].size) return dm_fail(call, "an index lies outside the point");
    const Term term = evaluate(static_cast<const Distribution *>(in[kCoefficients].data)[k],
                               static_cast<const double *>(in[kPoint].data)[i]);
    total += term.value;
    gradient[i] += term.slope;
    curvature[i] += term.curvature;
  }
  *static_cast<double *>(call->results[0].data) = total;
  return DM_OK;
}

}  // namespace

Term evaluate(const Distribution &d, double x) {
  const double z = (x - d.loc) / d.scale, spread = 1 + z * z;
  Term term = {
      .value = -d.rate * (x - d.loc) - d.squares * z * z / 2 - d.tail * std::log1p(z * z),
      .slope = -d.rate - (d.squares + 2 * d.tail / spread) * z / d.scale,
      .curvature = -(d.squares + 2 * d.tail * (1 - z * z) / spread / spread) / d.scale / d.scale};
  if (d.power == 0 && d.log_precision == 0) return term;  // x may then be negative
  const double log = std::log(x), gap = log - d.log_centre;
  const double by_log = d.power - d.log_precision * gap;
  term.value += d.power * log - d.log_precision * gap * gap / 2;
  term.slope += by_log / x;
  term.curvature -= (by_log + d.log_precision) / x / x;
  return term;
}

void add_kernels() {
  const dm_kernel kernel = {.struct_size = sizeof(dm_kernel),
                            .abi_version = DM_ABI_VERSION,
                            .flags = DM_THREAD_SAFE,
                            .n_primals = 4,
                            .n_outputs = 3,
                            .shapes = shapes,
                            .value = value};
  add_kernel("add_priors", &kernel);
}

}  // namespace dualmode::priors
