// The HistFactory kernels on the CPU. signature.h says what they take.
#pragma once

#include "kernels/histfactory/signature.h"
#include "simd/builds.h"

namespace dualmode::histfactory {

struct YieldRules {
  dm_rule value, jvp, vjp, hvp, d2;
};
struct LogpdfRules {
  dm_rule value, jvp, hvp, value_and_grad, hessian;
};
DM_DECLARE(extern const YieldRules yield_rules; extern const LogpdfRules logpdf_rules)

// For a batch of several points. These are null where there is only the rule above.
DM_DECLARE(extern const YieldRules yield_rules_abreast;
           extern const LogpdfRules logpdf_rules_abreast)

void add_kernels();

}  // namespace dualmode::histfactory
