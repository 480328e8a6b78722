// The HistFactory kernels:
//
//   histfactory.yields(pars, table) -> one rate per bin
//   histfactory.logpdf(pars, table, data) -> the log-likelihood
//
// Their options are a Sizes. logpdf has one more, which packs a Variant as
// constrained + 2 * soft_barriers + 4 * wall_stiffness.
#pragma once

#include "dualmode/kernel.h"
#include "kernels/histfactory/table.h"

namespace dualmode::histfactory {

enum Primal { kPars, kTable, kData };
constexpr int64_t kSizeOptions = sizeof(Sizes) / sizeof(dm_option);

// Which likelihood of a table is meant.
struct Variant {
  bool constrained;       // with the constraint terms, whose auxiliary data follow the counts
  bool soft_barriers;     // false for the true likelihood; see `continued_term`
  double wall_stiffness;  // likewise 0
};

static inline Variant variant_of(const dm_call *call) {
  const int64_t packed = call->options[kSizeOptions].integer;
  return {bool(packed & 1), bool(packed & 2), double(packed >> 2)};
}

// With everything but their rules.
dm_kernel bare_yields();
dm_kernel bare_logpdf();

// In the CUDA build only.
dm_kernel cuda_yields();
dm_kernel cuda_logpdf();

}  // namespace dualmode::histfactory
