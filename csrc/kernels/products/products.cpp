#include "kernels/products/products.h"

#include <algorithm>
#include <cstring>

#include "host/registry.h"

namespace dualmode::products {
namespace {

int32_t like_input(const dm_call *call, dm_shape *out, size_t n_options, int64_t least_axis) {
  const dm_array &x = call->primals[0];
  if (x.dtype != DM_FLOAT32 && x.dtype != DM_FLOAT64)
    return dm_fail(call, "takes float32 or float64");
  if (size_t(call->n_options) != n_options) return dm_fail(call, "wrong number of options");
  if (call->options[0].integer < least_axis || call->options[0].integer >= x.rank)
    return dm_fail(call, "the axis is out of range");
  out->dtype = x.dtype;
  out->rank = x.rank;
  std::copy_n(x.shape, x.rank, out->shape);
  return DM_OK;
}

int32_t cumprod_shapes(const dm_call *call, dm_shape *out) {
  if (const int32_t status = like_input(call, out, /*n_options=*/1, /*least_axis=*/-1))
    return status;
  if (call->options[0].integer < 0) {  // along the flattened array
    out->rank = 1;
    out->shape[0] = call->primals[0].size;
  }
  return DM_OK;
}

int32_t window_shapes(const dm_call *call, dm_shape *out) {
  constexpr size_t kOptions = sizeof(Window) / sizeof(dm_option);
  if (const int32_t status = like_input(call, out, kOptions, /*least_axis=*/0)) return status;
  Window w;
  std::memcpy(&w, call->options, sizeof w);
  constexpr int64_t kMost = int64_t{1} << 31;  // so that no product of two overflows
  const int64_t length = out->shape[w.axis];
  const auto [least, most] = std::minmax({w.width, w.stride, w.base_dilation, w.dilation});
  const auto [cut, pad] = std::minmax({w.before, w.after});
  if (least < 1 || std::max({most, pad, length}) >= kMost || cut <= -kMost ||
      place(w, length).padded >= kMost)
    return dm_fail(call, "a window's width, stride and dilations must be from 1 to 2^31");
  const Placement placed = place(w, length);  // the padded line is held in memory
  if (placed.count && placed.padded > (1 << 20) + 64 * (length + placed.count))
    return dm_fail(
        call, "the padding or dilation is far longer than the array and the result; reduce it");
  out->shape[w.axis] = placed.count;
  return DM_OK;
}

template <const Rules &(*rules)(), dm_rule Rules::*rule>
int32_t dispatch(const dm_call *call) {
  return (rules().*rule)(call);
}

template <const Rules &(*rules)()>
void add(const char *name, int32_t (*shapes)(const dm_call *, dm_shape *)) {
  const dm_kernel kernel = {.struct_size = sizeof(dm_kernel),
                            .abi_version = DM_ABI_VERSION,
                            .flags = DM_THREAD_SAFE,
                            .n_primals = 1,
                            .n_outputs = 1,
                            .shapes = shapes,
                            .value = dispatch<rules, &Rules::value>,
                            .jvp = dispatch<rules, &Rules::jvp>,
                            .vjp = dispatch<rules, &Rules::vjp>,
                            .hvp = dispatch<rules, &Rules::hvp>,
                            .d2 = dispatch<rules, &Rules::d2>};
  add_kernel(name, &kernel);
}

const Rules &cumprod() { return DM_DISPATCH(cumprod_rules); }
const Rules &product() { return DM_DISPATCH(product_rules); }
const Rules &logsumexp() { return DM_DISPATCH(logsumexp_rules); }

}  // namespace

void add_kernels() {
  add<cumprod>("cumprod", cumprod_shapes);
  add<product>("window.product", window_shapes);
  add<logsumexp>("window.logsumexp", window_shapes);
}

}  // namespace dualmode::products
