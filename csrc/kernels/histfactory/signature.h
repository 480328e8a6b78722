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

namespace dualmode::histfactory {

enum Primal { kPars, kTable, kData };
constexpr int64_t kSizeOptions = sizeof(Sizes) / sizeof(dm_option);

static inline bool has_constraints(const dm_call *call) {
  return call->options[kSizeOptions].integer;
}

// With everything but their rules.
dm_kernel bare_yields();
dm_kernel bare_logpdf();

// In the CUDA build only.
dm_kernel cuda_yields();
dm_kernel cuda_logpdf();

}  // namespace dualmode::histfactory
