// The rules of the expected yields.
#include "kernels/histfactory/operands.h"

namespace dualmode::histfactory::DM_BUILD {
namespace {

// value, jvp or d2
template <class T>
int32_t push(const dm_call *call) {
  auto make = [](const Table &table) { return Sweep<T>{table}; };
  return for_each_point(call, make, [&](Sweep<T> &sweep, int64_t point) {
    read_pars(call, point, sweep.source);
    sweep.template forward<false>();
    VectorView(call, call->results[0], point).write([&](size_t bin) {
      return highest(lane(sweep.term[bin / kLanes], bin % kLanes));
    });
    return true;
  });
}

// vjp or hvp
template <class T>
int32_t pull(const dm_call *call) {
  auto make = [](const Table &table) { return Sweep<T>{table}; };
  return for_each_point(call, make, [&](Sweep<T> &sweep, int64_t point) {
    read_pars(call, point, sweep.source);
    sweep.template forward<true>();
    const VectorView cotangent(call, call->cotangents[0], point);
    auto weight = [&](int64_t bin) { return bin < sweep.table.bins ? cotangent[bin] : 0; };
    for (size_t q = 0, bin = 0; q < sweep.table.rates(); ++q, bin += kLanes)
      set(sweep.term[q], join(weight(bin), weight(bin + 1), weight(bin + 2), weight(bin + 3)));
    sweep.clear_adjoint();
    sweep.backward();
    VectorView(call, call->results[kPars], point).write([&](size_t i) {
      return highest(sweep.adjoint[i]);
    });
    return true;
  });
}

}  // namespace

const YieldRules yield_rules = {.value = push<double>,
                                .jvp = push<First>,
                                .vjp = pull<double>,
                                .hvp = pull<First>,
                                .d2 = push<Second>};

}  // namespace dualmode::histfactory::DM_BUILD
