// The HistFactory kernels:
//
//   histfactory.yields(pars, table) -> one rate per bin
//   histfactory.logpdf(pars, table, data) -> the log-likelihood
//
// Their options are a Sizes. logpdf has one more: 1 to include the constraint terms, in which case
// the auxiliary data follow the counts.
#pragma once

#include "dualmode/kernel.h"
#include "kernels/histfactory/table.h"
#include "simd/builds.h"

namespace dualmode::histfactory {

enum Primal { kPars, kTable, kData };
constexpr int64_t kSizeOptions = sizeof(Sizes) / sizeof(dm_option);

static inline bool has_constraints(const dm_call *call) {
  return call->options[kSizeOptions].integer;
}

struct YieldRules {
  dm_rule value, jvp, vjp, hvp, d2;
};
struct LogpdfRules {
  dm_rule value, jvp, hvp, value_and_grad, hessian;
};
DM_DECLARE(extern const YieldRules yield_rules; extern const LogpdfRules logpdf_rules)

void add_kernels();

}  // namespace dualmode::histfactory
