// The HistFactory kernels:
//
//   histfactory.yields(pars, table) -> one rate per bin
//   histfactory.logpdf(pars, table, data) -> the log-likelihood
//   histfactory.relaxed(pars, table, data, give) -> the same for fits, with walls that give way
//
// The last two have a dense Hessian, for tables that are plain. For the others they are registered
// again without one, as histfactory.morphing_logpdf and histfactory.morphing_relaxed, so that it is
// put together from as few products as the caller needs.
//
// kernels/fit/walls.h describes `give`, and the aux output of the last.
// Their options are a Sizes. The last two have one more, which packs a Variant as
// constrained + 2 * soft_barriers + 4 * wall_stiffness.
#pragma once

#include "dualmode/kernel.h"
#include "kernels/histfactory/table.h"

namespace dualmode::histfactory {

enum Primal { kPars, kTable, kData, kGive };
constexpr int64_t kSizeOptions = sizeof(Sizes) / sizeof(dm_option);

// Which likelihood of a table is meant.
struct Variant {
  bool constrained;       // with the constraint terms, whose auxiliary data follow the counts
  bool soft_barriers;     // see `continued_term`; false for the true likelihood
  double wall_stiffness;  // see `continued_term`; 0 for the true likelihood
};

static inline Variant variant_of(const dm_call *call) {
  const int64_t packed = call->options[kSizeOptions].integer;
  return {bool(packed & 1), bool(packed & 2), double(packed >> 2)};
}

// Only the relaxed kernels have a context.
static inline bool is_relaxed(const dm_call *call) { return call->context; }

// With everything but their rules.
dm_kernel bare_yields();
dm_kernel bare_logpdf();
dm_kernel bare_relaxed();

// In the CUDA build only.
dm_kernel cuda_yields();
dm_kernel cuda_logpdf();

}  // namespace dualmode::histfactory
