// The Poisson and normal terms on top of a Sweep.
//
// Terms are numbered as in table.py: the bins, the Poisson constraints, then the normal ones, each
// kind padded to whole groups of four with terms that contribute nothing.
#pragma once

#include "kernels/histfactory/poisson.h"
#include "kernels/histfactory/sweep.h"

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
      const Lanes safe = select(large, n, splat(1.0));
      Lanes peak = -0.5 * log(safe) - kHalfLogTwoPi - stirling_remainder(safe);
      for (int i = 0; i < kLanes; ++i) {
        if (large[i]) continue;
        const bool impossible = n[i] < 0 || n[i] == INFINITY;
        peak[i] = impossible ? -INFINITY : small_peak(n[i]);
      }
      total += peak;
    }
    return sum(total);
  }

  double sum_normalisations() const {
    Lanes total{};
    for (int64_t q = 0; q < table.normals; ++q) {
      const Lanes precision = lanes(table.scale)[table.poissons + q];
      total += select(precision > 0, 0.5 * log(precision) - kHalfLogTwoPi, splat(0.0));
    }
    return sum(total);
  }
};

template <class T>
struct Likelihood {
  using W = Wide<T>;

  Sweep<T> sweep;
  Observations data;
  W *mean = nullptr;  // what each term expects

  Likelihood(const Table &table, bool constrained) : sweep{table}, data{table, constrained} {}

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
    const Table t = sweep.table;
    const size_t rates = t.rates(), poissons = data.poissons(), terms = data.terms();
    W *const mean = this->mean, *const slope = sweep.term;
    const Lanes *const observed = lanes(data.arranged), *const scale = lanes(t.scale);
    for (size_t q = 0; q < rates; ++q) mean[q] = slope[q];
    for (size_t q = rates; q < terms; ++q) {
      const W par = gather(sweep.source, t.constraint_par + kLanes * (q - rates));
      mean[q] = q < poissons ? par * scale[q - rates] : par;
    }

    const Lanes zero{}, one = splat(1.0);
    Lanes total{};
    Mask ordinary = zero == 0;
    for (size_t q = 0; q < poissons; ++q) {
      const Lanes n = observed[q], rate = plain(mean[q]);
      const Mask empty = n == 0;
      const Lanes u = select(empty, one, rate / n), inverse = 1 / select(empty, one, rate);
      ordinary &= (u > 1e-300) & (u < 1e300) & (rate >= 0) & (rate < INFINITY);
      if constexpr (kValue) total += select(empty, -rate, n * (log(u) - (u - 1)));
      // n / rate - 1, rounded as pyhf on JAX rounds it: a tau of 2e11 magnifies the last bit to
      // 1e-6.
      slope[q] = chain(mean[q], multiply_add(n, inverse, -one), -n * inverse * inverse, zero);
    }
    if (!all(ordinary)) total = Lanes{sum_extreme_poissons()};

    for (size_t q = poissons; q < terms; ++q) {
      const Lanes precision = scale[q - rates], gap = observed[q] - plain(mean[q]);
      total -= 0.5 * precision * gap * gap;
      slope[q] = chain(mean[q], precision * gap, -precision, zero);
    }
    const double value = sum(total) + data.constant;
    if (value == value) return value;
    return has_nan_input() ? NAN : -INFINITY;  // such as inf - inf, from an overflow
  }

  // Leaves the gradient in sweep.adjoint.
  void backward() {
    const Table &t = sweep.table;
    const size_t rates = t.rates();
    sweep.clear_adjoint();
    for (size_t q = rates; q < data.terms(); ++q) {
      const W slope = sweep.term[q];
      scatter_add(sweep.adjoint, t.constraint_par + kLanes * (q - rates),
                  q < data.poissons() ? slope * lanes(t.scale)[q - rates] : slope);
    }
    sweep.backward();
  }

  // The derivatives of one term that involve its datum n. Where count and rate are both 0 they are
  // taken as 0, so that an empty bin poisons nothing.
  struct ByDatum {
    double by_n, by_n_n, by_n_mean;
  };
  ByDatum by_datum(size_t term) const {
    const double n = data.arranged[term], expected = plain(mean_of(term));
    if (term >= kLanes * data.poissons()) {
      const double precision = sweep.table.scale[term - kLanes * sweep.table.rates()];
      return {precision * (expected - n), -precision, precision};
    }
    if (expected == 0) return {};
    const Polygamma gamma = polygamma(n + 1);
    return {::log(expected) - gamma.digamma, -gamma.trigamma, 1 / expected};
  }

  T mean_of(size_t term) const { return lane(mean[term / kLanes], term % kLanes); }

  // Calls visit(term, datum) for each term that is not padding.
  template <class Visit>
  void for_each_datum(Visit visit) const {
    for (size_t term = 0; term < kLanes * data.terms(); ++term)
      if (const size_t datum = sweep.table.term_datum[term]; datum < data.length())
        visit(term, datum);
  }

  [[gnu::cold]] double sum_extreme_poissons() const {
    double total = 0;
    for (size_t term = 0; term < kLanes * data.poissons(); ++term) {
      const double n = data.arranged[term], rate = plain(mean_of(term)), u = rate / n;
      if (rate < 0 || rate == INFINITY) return -INFINITY;
      const bool in_range = u > 1e-300 && u < 1e300;
      total += n == 0     ? -rate
               : in_range ? n * (::log(u) - (u - 1))
                          : n * (::log(rate) - ::log(n)) - (rate - n);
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
