#include "kernels/fit/inner_call.h"

namespace dualmode::fit {

std::vector<dm_array> density_primals(const dm_call &fit, const dm_kernel &density,
                                      const dm_array &x) {
  const dm_array *others = fit.primals + kOwnPrimals;
  std::vector<dm_array> primals(others, others + density.n_primals - 1);
  primals.insert(primals.begin() + fit.options[kPosition].integer, x);
  return primals;
}

InnerCall::InnerCall(const dm_call &fit, Registered &density, Rule rule,
                     const std::vector<dm_array> &primals, int64_t points)
    : density_(density),
      points_(points),
      plan_{int64_t(rule), points > 0, fit.n_options - kOwnOptions} {
  for (int64_t i = kOwnOptions; i < fit.n_options; ++i) plan_.push_back(fit.options[i].integer);
  const dm_kernel &k = density.kernel;
  first_flag_ = plan_.size();
  plan_.resize(first_flag_ + count_operands(k) + count_results(k, rule));
  for (size_t i = 0; i < primals.size(); ++i) add(i, primals[i], true);
}

void InnerCall::pass(Group group, size_t index, const dm_array &array, bool is_shared) {
  const dm_kernel &k = density_.kernel;
  const int32_t cotangents = k.n_primals + k.n_residuals, tangents = cotangents + k.n_outputs;
  const int32_t starts[] = {k.n_primals, cotangents, tangents, tangents + 2 * k.n_primals};
  add(starts[group] + index, array, is_shared);
}

void InnerCall::add(size_t slot, const dm_array &array, bool is_shared) {
  std::vector<int64_t> &shape = shapes_.emplace_back(array.shape, array.shape + array.rank);
  if (points_) shape.insert(shape.begin(), is_shared ? 1 : points_);
  plan_[first_flag_ + slot] = 1;
  buffers_.push_back({array.data, shape.data(), int64_t(shape.size()), array.dtype});
}

dm_array InnerCall::describe(size_t output) {
  Frame frame(density_.kernel, plan_, buffers_);
  dm_array array = frame.output(output);
  array.shape = shapes_.emplace_back(array.shape, array.shape + array.rank).data();
  return array;
}

void InnerCall::run() {
  if (!frame_) frame_.emplace(density_.kernel, plan_, buffers_).attach_results();
  dualmode::run(density_, *frame_, nullptr);
}

}  // namespace dualmode::fit
