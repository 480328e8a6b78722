// What the kernels accept, on any device.
#include <cstring>
#include <string>

#include "kernels/histfactory/signature.h"

namespace dualmode::histfactory {
namespace {

constexpr uint64_t kTooLarge = uint64_t{1} << 28;  // for an option

int32_t check_vector(const dm_call *call, Primal primal, const char *name, int64_t length,
                     const char *each) {
  const dm_array &array = call->primals[primal];
  const bool real = array.dtype == DM_FLOAT32 || array.dtype == DM_FLOAT64;
  if (real && array.rank == 1 && array.size == length) return DM_OK;
  const std::string message =
      !real ? std::string(name) + " must be float32 or float64"
            : "the last axis of " + std::string(name) + " must have length " +
                  std::to_string(length) + " (" + each + "), but " +
                  (array.rank ? "has " + std::to_string(array.shape[array.rank - 1])
                              : "it is a scalar");
  return dm_fail(call, message.c_str());
}

int32_t check_model(const dm_call *call, int64_t n_options, WholeTable &table) {
  if (call->n_options != n_options) return dm_fail(call, "wrong number of options");
  for (int64_t i = 0; i < n_options; ++i)
    if (uint64_t(call->options[i].integer) >= kTooLarge)
      return dm_fail(call, "a size is out of range");
  std::memcpy(static_cast<Sizes *>(&table), call->options, sizeof(Sizes));

  int64_t bytes = 0;
  table.visit([&](auto, size_t length) { bytes += length * sizeof(double); },
              [&](auto, size_t length, auto...) { bytes += length * sizeof(uint32_t); });
  const dm_array &given = call->primals[kTable];
  if (given.dtype != DM_UINT8 || given.rank != 1 || given.size != (bytes + 7) / 8 * 8 ||
      table.bins > table.data || (table.ends && size_t(table.ends) != table.rates()))
    return dm_fail(call, "the table is cut short or belongs to another model");
  return check_vector(call, kPars, "pars", table.pars, "one per parameter");
}

int32_t yield_shapes(const dm_call *call, dm_shape *out) {
  WholeTable table;
  if (const int32_t status = check_model(call, kSizeOptions, table)) return status;
  out->dtype = call->primals[kPars].dtype;
  out->rank = 1;
  out->shape[0] = table.bins;
  return DM_OK;
}

int32_t logpdf_shapes(const dm_call *call, dm_shape *out) {
  WholeTable table;
  if (const int32_t status = check_model(call, kSizeOptions + 1, table)) return status;
  out->dtype = call->primals[kPars].dtype;
  out->rank = 0;
  return variant_of(call).constrained
             ? check_vector(call, kData, "data", table.data, "the counts, then the auxiliary data")
             : check_vector(call, kData, "counts", table.bins, "one per bin");
}

int32_t relaxed_shapes(const dm_call *call, dm_shape *out) {
  if (const int32_t status = logpdf_shapes(call, out)) return status;
  Sizes sizes;
  std::memcpy(&sizes, call->options, sizeof sizes);
  const dm_array &give = call->primals[kGive];
  if (give.dtype != DM_FLOAT64 || give.rank != 2 || give.shape[0] != 2 ||
      give.shape[1] != sizes.bins + 1)
    return dm_fail(call, "give must be float64, with a column for each bin, and one more");
  out[1] = {DM_FLOAT64, 2, {3, sizes.bins + 1}};
  return DM_OK;
}

}  // namespace

dm_kernel bare_yields() {
  return {.struct_size = sizeof(dm_kernel),
          .abi_version = DM_ABI_VERSION,
          .flags = DM_THREAD_SAFE | DM_BATCHED | DM_SPARSE,
          .n_primals = 2,
          .n_outputs = 1,
          .shapes = yield_shapes};
}

dm_kernel bare_logpdf() {
  dm_kernel kernel = bare_yields();
  kernel.flags |= DM_DENSITY;
  kernel.n_primals = 3;
  kernel.shapes = logpdf_shapes;
  return kernel;
}

dm_kernel bare_relaxed() {
  static char mark;  // for is_relaxed
  dm_kernel kernel = bare_logpdf();
  kernel.n_primals = 4;
  kernel.n_aux = 1;
  kernel.nondifferentiable = 1 << kGive;
  kernel.context = &mark;
  kernel.shapes = relaxed_shapes;
  return kernel;
}

}  // namespace dualmode::histfactory
