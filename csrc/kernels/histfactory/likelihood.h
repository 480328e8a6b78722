// The Poisson and normal terms on top of a Sweep.
//
// Terms are numbered as in table.py: the bins, the Poisson constraints, then the normal ones, each
// kind padded to whole groups of four with terms that contribute nothing.
#pragma once

#include "kernels/histfactory/relaxed.h"
#include "kernels/histfactory/signature.h"
#include "kernels/histfactory/sweep.h"
#include "kernels/histfactory/terms.h"

namespace dualmode::histfactory::DM_BUILD {

// The data of one point, in the order of the terms.
struct Observations {
  const Table &table;
  const bool constrained;
  const double *arranged = nullptr;
  double constant = 0;  // all that doesn't depend on the parameters; -inf for impossible data
  double *room = nullptr;

  size_t length() const { return constrained ? table.data : table.bins; }
  size_t poissons() const { return table.rates() + (constrained ? table.poissons : 0); }
  size_t terms() const { return constrained ? table.terms() : table.rates(); }

  void lay_out(Arena &arena) { arena.take(room, kLanes * table.terms()); }

  // The workspace's own data are recognised, even when rounded to float32, and then come from the
  // table, at full precision and with their constant.
  template <class Real>
  void read(const Real *data) {
    const size_t n = length();
    int64_t differs = 0;
    for (size_t i = 0; i < n; ++i) differs |= Real(table.observed[i]) != data[i];
    arranged = differs ? room : table.arranged;
    constant = table.constant[constrained];
    if (!differs) return;
    for (size_t i = 0; i < kLanes * terms(); ++i)
      room[i] = table.term_datum[i] < n ? data[table.term_datum[i]] : 0;
    constant = sum_peaks() + (constrained ? sum_normalisations() : 0);
  }

  double sum_peaks() const {
    Lanes total{};
    for (size_t q = 0; q < poissons(); ++q) {
      const Lanes n = lanes(arranged)[q];
      const Mask large = (n >= kStirlingFrom) & (n < INFINITY);
      Lanes peaks = large_peak(select(large, n, splat(1.0)));
      for (int i = 0; i < kLanes; ++i)
        if (!large[i]) peaks[i] = peak(n[i]);
      total += peaks;
    }
    return sum(total);
  }

  double sum_normalisations() const {
    Lanes total{};
    for (int64_t q = 0; q < table.normals; ++q)
      total += normal_peak(lanes(table.scale)[table.poissons + q]);
    return sum(total);
  }
};

template <class T>
struct Likelihood {
  using W = Wide<T>;

  Sweep<T> sweep;
  Observations data;
  const Variant variant;
  W *mean = nullptr;             // what each term expects
  const double *give = nullptr;  // of the relaxed kernel; see kernels/fit/walls.h

  Likelihood(const Table &table, Variant variant)
      : sweep{table}, data{table, variant.constrained}, variant(variant) {}

  void lay_out(Arena &arena) {
    sweep.lay_out(arena);
    data.lay_out(arena);
    arena.take(mean, sweep.table.terms());
  }

  // Returns the log-likelihood, and leaves its derivative by each mean in sweep.term. Without
  // kValue, the result only says whether the point is possible: -inf if not.
  template <bool kValue, bool kSave>
  double forward() {
    sweep.template forward<kSave>();
    return add_terms<kValue>();
  }

  // The rest of `forward`, once the sweep has its parameters and its rates.
  template <bool kValue>
  double add_terms() {
    const Table t = sweep.table;
    const size_t rates = t.rates(), poissons = data.poissons(), terms = data.terms();
    W *const mean = this->mean, *const slope = sweep.term;
    const Lanes *const observed = lanes(data.arranged), *const scale = lanes(t.scale);
    for (size_t q = 0; q < rates; ++q) mean[q] = slope[q];
    for (size_t q = rates; q < terms; ++q) {
      const W par = gather(sweep.source, t.constraint_par + kLanes * (q - rates));
      mean[q] = q < poissons ? par * scale[q - rates] : par;
    }

    Lanes total{};
    Mask ordinary = total == 0;
    for (size_t q = 0; q < poissons; ++q) {
      const Lanes n = observed[q], rate = plain(mean[q]);
      const auto term = poisson_term(n, rate);
      ordinary &= is_ordinary(n, rate);
      if constexpr (kValue) total += term.value;
      slope[q] = chain(mean[q], term.slope, term.curvature, Lanes{});
    }
    if (variant.soft_barriers)
      for (size_t q = 0; q < rates; ++q) ordinary &= ~is_at_barrier(observed[q], plain(mean[q]));
    if (!all(ordinary) || (give && does_any_give())) total = Lanes{redo_poissons()};

    for (size_t q = poissons; q < terms; ++q) {
      const auto term = normal_term(observed[q], plain(mean[q]), scale[q - rates]);
      total += term.value;
      slope[q] = chain(mean[q], term.slope, term.curvature, Lanes{});
    }
    const double value = sum(total) + data.constant;
    const bool is_number = value == value;
    if (is_number) return value;
    return has_nan_input() ? NAN : -INFINITY;  // such as inf - inf, from an overflow
  }

  // Leaves the gradient in sweep.adjoint.
  void backward() {
    pull_constraints();
    sweep.backward();
  }

  // Starts the gradient with that of the constraints.
  void pull_constraints() {
    const Table &t = sweep.table;
    const size_t rates = t.rates();
    sweep.clear_adjoint();
    for (size_t q = rates; q < data.terms(); ++q) {
      const W slope = sweep.term[q];
      scatter_add(sweep.adjoint, t.constraint_par + kLanes * (q - rates),
                  q < data.poissons() ? slope * lanes(t.scale)[q - rates] : slope);
    }
  }

  double stiffness(size_t bin) const { return give[sweep.table.bins + 1 + bin]; }

  // Whether a term differs from the true one.
  bool gives(size_t term) const {
    if (!give || term >= size_t(sweep.table.bins) || !(stiffness(term) > 0)) return false;
    return data.arranged[term] != 0 || plain(mean_of(term)) < give[term];
  }

  bool does_any_give() const {
    for (int64_t bin = 0; bin < sweep.table.bins; ++bin)
      if (gives(bin)) return true;
    return false;
  }

  RelaxedTerm relaxed(size_t bin) const {
    return {data.arranged[bin], plain(mean_of(bin)), give[bin], stiffness(bin)};
  }

  ByDatum by_datum(size_t term) const {
    if (gives(term)) return relaxed(term).by_datum();
    const double n = data.arranged[term], expected = plain(mean_of(term));
    if (term < kLanes * data.poissons()) return poisson_by_datum(n, expected);
    return normal_by_datum(n, expected, sweep.table.scale[term - kLanes * sweep.table.rates()]);
  }

  T mean_of(size_t term) const { return lane(mean[term / kLanes], term % kLanes); }

  // Calls visit(term, datum) for each term that is not padding.
  template <class Visit>
  void for_each_datum(Visit visit) const {
    for (size_t term = 0; term < kLanes * data.terms(); ++term)
      if (const size_t datum = sweep.table.term_datum[term]; datum < data.length())
        visit(term, datum);
  }

  // The sum of the Poisson terms, one by one, for when a rate is extreme. It corrects the slopes of
  // any that are continued or give way.
  [[gnu::cold]] double redo_poissons() {
    double total = 0;
    for (size_t q = 0; q < data.poissons(); ++q) {
      const Lanes n = lanes(data.arranged)[q], rate = plain(mean[q]);
      Term<Lanes> terms = poisson_term(n, rate);
      for (int i = 0; i < kLanes; ++i) {
        const size_t index = kLanes * q + i;
        if (!gives(index) && (q >= sweep.table.rates() || !is_continued(n[i], rate[i], variant))) {
          total += extreme_poisson(n[i], rate[i]);
          continue;
        }
        const Term<double> term =
            gives(index) ? relaxed(index).by_rate() : continued_term(n[i], rate[i], variant);
        total += term.value;
        terms.slope[i] = term.slope;
        terms.curvature[i] = term.curvature;
      }
      sweep.term[q] = chain(mean[q], terms.slope, terms.curvature, Lanes{});
    }
    return total;
  }

  [[gnu::cold]] bool has_nan_input() const {
    bool found = false;
    for (int64_t i = 0; i < sweep.table.pars; ++i) found |= __builtin_isnan(plain(sweep.source[i]));
    for (size_t i = 0; i < kLanes * data.terms(); ++i) found |= __builtin_isnan(data.arranged[i]);
    return found;
  }
};

}  // namespace dualmode::histfactory::DM_BUILD
