// What a likelihood reads from a call, and writes to it, at one point.
#pragma once

#include "kernels/histfactory/likelihood.h"
#include "kernels/histfactory/operands.h"

namespace dualmode::histfactory::DM_BUILD {

// Among the results of value_and_grad.
DM_INLINE const dm_array *gradients_of(const dm_call *call) {
  return call->results + 1 + is_relaxed(call);
}

DM_INLINE const double *give_at(const dm_call *call, int64_t point) {
  return static_cast<const double *>(dm_at(call, &call->primals[kGive], point));
}

template <class T>
void read_operands(const dm_call *call, int64_t point, Likelihood<T> &likelihood) {
  read_pars(call, point, likelihood.sweep.source);
  VectorView(call, call->primals[kData], point).with_type([&](auto *data) {
    likelihood.data.read(data);
  });
  if (!is_relaxed(call)) return;
  likelihood.give = give_at(call, point);
  likelihood.sweep.rounding = likelihood.give[likelihood.sweep.table.bins];
}

// The relaxed kernel's aux, which a fit needs most at an impossible point.
inline void report_bins(const dm_call *call, int64_t point, const Likelihood<double> &likelihood) {
  double *const out = static_cast<double *>(dm_at(call, &call->results[1], point));
  if (!out) return;
  const Table &table = likelihood.sweep.table;
  const int64_t bins = table.bins, row = bins + 1;
  out[bins] = table.morphs || table.ends;
  out[row + bins] = out[2 * row + bins] = 0;
  for (int64_t bin = 0; bin < bins; ++bin) {
    const double rate = likelihood.mean_of(bin), shift = likelihood.give[bin];
    out[bin] = rate;
    out[row + bin] = likelihood.gives(bin) ? likelihood.relaxed(bin).s : rate - shift;
    out[2 * row + bin] = likelihood.data.arranged[bin];
  }
}

inline void write_by_data(const VectorView &by_data, const Likelihood<double> &likelihood) {
  if (!by_data) return;
  by_data.fill(0);
  likelihood.for_each_datum(
      [&](size_t term, size_t datum) { by_data.set(datum, likelihood.by_datum(term).by_n); });
}

}  // namespace dualmode::histfactory::DM_BUILD
