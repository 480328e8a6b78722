#include "kernels/histfactory/histfactory.h"

#include "host/registry.h"

namespace dualmode::histfactory {
namespace {

int32_t run_either(const dm_call *call, dm_rule one_by_one, dm_rule abreast) {
  return (abreast && call->end - call->begin > 1 ? abreast : one_by_one)(call);
}

template <dm_rule YieldRules::*rule>
int32_t yield(const dm_call *call) {
  return run_either(call, DM_DISPATCH(yield_rules).*rule, DM_DISPATCH(yield_rules_abreast).*rule);
}

template <dm_rule LogpdfRules::*rule>
int32_t logpdf(const dm_call *call) {
  return run_either(call, DM_DISPATCH(logpdf_rules).*rule, DM_DISPATCH(logpdf_rules_abreast).*rule);
}

}  // namespace

void add_kernels() {
  dm_kernel yields = bare_yields(), likelihood = bare_logpdf(), relaxed = bare_relaxed();
  yields.value = yield<&YieldRules::value>;
  yields.jvp = yield<&YieldRules::jvp>;
  yields.vjp = yield<&YieldRules::vjp>;
  yields.hvp = yield<&YieldRules::hvp>;
  yields.d2 = yield<&YieldRules::d2>;
  for (dm_kernel *kernel : {&likelihood, &relaxed}) {
    kernel->value = logpdf<&LogpdfRules::value>;
    kernel->jvp = logpdf<&LogpdfRules::jvp>;
    kernel->hvp = logpdf<&LogpdfRules::hvp>;
    kernel->value_and_grad = logpdf<&LogpdfRules::value_and_grad>;
    kernel->hessian = logpdf<&LogpdfRules::hessian>;
  }
  add_kernel("histfactory.yields", &yields);
  add_kernel("histfactory.logpdf", &likelihood);
  add_kernel("histfactory.relaxed", &relaxed);
  likelihood.hessian = relaxed.hessian = nullptr;
  add_kernel("histfactory.morphing_logpdf", &likelihood);
  add_kernel("histfactory.morphing_relaxed", &relaxed);
#ifdef DUALMODE_CUDA
  const dm_kernel yields_on_gpu = cuda_yields(), likelihood_on_gpu = cuda_logpdf();
  add_kernel("cuda:histfactory.yields", &yields_on_gpu);
  add_kernel("cuda:histfactory.logpdf", &likelihood_on_gpu);
  add_kernel("cuda:histfactory.morphing_logpdf", &likelihood_on_gpu);
#endif
}

}  // namespace dualmode::histfactory
