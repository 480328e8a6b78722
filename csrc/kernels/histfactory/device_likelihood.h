// likelihood.h for a team of GPU threads.
#pragma once

#include "kernels/histfactory/device_sweep.h"
#include "kernels/histfactory/signature.h"
#include "kernels/histfactory/terms.h"

namespace dualmode::histfactory::DM_BUILD {

template <class T>
struct DeviceLikelihood {
  const DeviceSweep<T> &sweep;
  const Variant variant;
  const Vector data;
  double *const room;  // for `total`
  const WholeTable &t = sweep.t;
  const bool constrained = variant.constrained;

  DM_INLINE size_t length() const { return constrained ? t.data : t.bins; }

  // Leaves each term's derivative by its mean in sweep.term, and calls visit(datum, mean, its
  // slope, ByDatum maker) for each term that is not padding. Returns the log-likelihood in every
  // thread.
  template <class Visit>
  DM_INLINE double forward(Visit visit) const {
    const Team &team = sweep.team;
    bool differs = false, has_nan = false;
    each(team, length(), [&](uint32_t i) {
      differs |= (data.single ? double(float(t.observed[i])) : t.observed[i]) != data[i];
      has_nan |= data[i] != data[i];
    });
    each(team, t.pars,
         [&](uint32_t i) { has_nan |= plain(sweep.source[i]) != plain(sweep.source[i]); });
    differs = team.any(differs);
    sweep.forward();

    const size_t bins = kLanes * t.rates(), poissons = bins + kLanes * t.poissons;
    double sum = 0;
    each(team, constrained ? kLanes * t.terms() : bins, [&](uint32_t i) {
      const uint32_t datum = t.term_datum[i];
      const double n = !differs ? t.arranged[i] : datum < length() ? data[datum] : 0;
      const double scale = i < bins ? 1 : t.scale[i - bins];
      const T given = i < bins ? sweep.term[i] : sweep.source[t.constraint_par[i - bins]];
      const T mean = i < poissons ? given * scale : given;
      const double expected = plain(mean);
      Term<double> term =
          i < poissons ? poisson_term(n, expected) : normal_term(n, expected, scale);
      if (i < bins && is_continued(n, expected, variant))
        term = continued_term(n, expected, variant);
      else if (i < poissons && !is_ordinary(n, expected))
        term.value = extreme_poisson(n, expected);
      sum += term.value;
      if (differs) sum += i < poissons ? peak(n) : normal_peak(scale);
      T slope = chain(mean, term.slope, term.curvature, 0.0);
      if (datum < length())
        visit(datum, mean, slope, [&] {
          return i < poissons ? poisson_by_datum(n, plain(mean))
                              : normal_by_datum(n, plain(mean), scale);
        });
      sweep.term[i] = i < poissons ? slope * scale : slope;
    });
    const double value = total(team, sum, room) + (differs ? 0 : t.constant[constrained]);
    const bool is_number = value == value;
    if (is_number) return value;
    return team.any(has_nan) ? NAN : -INFINITY;
  }

  // Leaves the gradient in sweep.adjoint.
  DM_INLINE void backward() const {
    sweep.backward();
    each(sweep.team, constrained ? kLanes * (t.poissons + t.normals) : 0, [&](uint32_t i) {
      if (const uint32_t par = t.constraint_par[i]; par < t.pars)
        sweep.adjoint[par] += sweep.term[kLanes * t.rates() + i];
    });
    sync(sweep.team);
  }
};

}  // namespace dualmode::histfactory::DM_BUILD
