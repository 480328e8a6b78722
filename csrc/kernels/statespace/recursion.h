// One step of the Kalman filter, and one of Durbin and Koopman's smoother, which is its adjoint.
//
//   predict y     v = y - d - Z a        F = Z P Zᵀ + H        K = F⁻¹ Z P
//   observe it    a⁺ = a + Kᵀ v          P⁺ = P - (Z P)ᵀ K
//   move on       a = T a⁺ + c           P = T P⁺ Tᵀ + Q
//
// The log density is the sum of log N(v | 0, F). Its derivative by a is r, and that by P is
// (r rᵀ - N) / 2. Each step has a half for the covariances and one for the means: the first doesn't
// depend on y, and can be left out once it has converged.
#pragma once

#include "kernels/linear/functions.h"
#include "kernels/linear/sweeps.h"
#include "kernels/statespace/step.h"

namespace dualmode::statespace::DM_BUILD {

template <class T>
DM_INLINE bool is_missing(const T &y) {
  return value_of(y) != value_of(y);
}

// What the smoother needs of the filter's step. A missing entry has zeros in K, F⁻¹ and F⁻¹ v.
template <class T, class Layout>
struct Update {
  using States = typename Layout::States;
  using Observed = typename Layout::Observed;

  Layout layout;
  Vector<T, States> mean{layout.states};                             // a⁺
  Vector<T, Observed> weighted{layout.observed};                     // F⁻¹ v
  Square<T, States> cov{layout.states};                              // P⁺
  Matrix<T, Observed, States> gain{layout.observed, layout.states};  // K
  Square<T, Observed> inverse{layout.observed};                      // F⁻¹
};

// Where updates wait for the smoother: what has a state axis is in packs.
template <class T, class Pack>
struct Records {
  Stack<Pack> packs;
  Stack<T> numbers;
};

template <class T, class Layout>
class Filter {
  using States = typename Layout::States;
  using Observed = typename Layout::Observed;
  using Packs = Packing<T, States::width>;

 public:
  Layout layout;
  Vector<T, States> mean{layout.states};  // a
  Square<T, States> cov{layout.states};   // P
  Update<T, Layout> update{layout};
  Vector<T, Observed> expected{layout.observed};  // Z a + d
  Square<T, Observed> variance{layout.observed};  // F, up to its diagonal

  explicit Filter(const System<const T> &system) : layout(system) {
    load(mean, system.initial_mean, {1, system.n_states});
    load(cov, system.initial_cov, {system.n_states, system.n_states, true});
  }

  // Takes y's entries one by one, each given those before: that is W F Wᵀ = a diagonal matrix, with
  // W lower triangular. False unless F is positive definite, as far as y is present.
  DM_INLINE bool observe_cov(const Step<T, Layout> &step, const T *y) {
    multiply(cross_, rows_of(step.observation), cov);
    each(layout.observed, [&](int j) DM_BODY {
      for (int k = 0; k <= j; ++k) {
        variance.set(j, k, dot(cross_, j, step.observation, k) + step.observation_cov(j, k));
        whitening_.set(j, k, j == k ? 1.0 : 0.0);
      }
    });
    reduced_.assign(variance);
    bool is_positive = true;
    each(layout.observed, [&](int j) DM_BODY {
      const bool is_present = !is_missing(y[j]);
      if (is_present) is_positive &= stands_above_rounding(step, j);
      precisions_.set(j, is_present ? reciprocal(reduced_(j, j)) : T(0.0));
      eliminate(j);
    });
    update.cov.assign(cov);
    add_product(update.cov, negated(columns_of(cross_)), whitened_gain_);
    multiply(update.gain, columns_of(whitening_), whitened_gain_);
    const auto weighted_columns = [&](int j, const auto &use) DM_BODY {
      each(layout.observed, [&](int k) DM_BODY { use(k, whitening_(k, j) * precisions_[k]); });
    };
    multiply(update.inverse, weighted_columns, whitening_);
    return is_positive;
  }

  // Calls add(variance, squared residual over variance) for each entry of y that is present.
  template <class Add>
  DM_INLINE void observe_mean(const Step<T, Layout> &step, const T *y, const Add &add) {
    each(layout.observed, [&](int j) DM_BODY {
      expected.set(j, dot(step.observation, j, mean, 0) + step.observation_intercept[j]);
      residual_.set(j, is_missing(y[j]) ? T(0.0) : y[j] - expected[j]);
    });
    each(layout.observed, [&](int j) DM_BODY {
      if (is_missing(y[j])) return;
      T whitened = residual_[j];
      for (int k = 0; k < j; ++k) whitened += whitening_(j, k) * residual_[k];
      add(reduced_(j, j), whitened * whitened * precisions_[j]);
    });
    multiply(update.weighted, rows_of(residual_), update.inverse);
    update.mean.assign(mean);
    add_product(update.mean, rows_of(residual_), update.gain);
  }

  // Of F, if y was complete.
  double log_determinant() const {
    double total = 0;
    each(layout.observed, [&](int j) { total += ::log(value_of(reduced_(j, j))); });
    return total;
  }

  DM_INLINE void advance_cov(const Step<T, Layout> &step) {
    spare_.clear();
    step.add_moved(spare_, update.cov);
    transpose(half_, spare_);
    cov.assign(step.transition_cov);
    step.add_moved(cov, half_);
    symmetrise(cov);
  }

  DM_INLINE void advance_mean(const Step<T, Layout> &step) {
    mean.assign(step.state_intercept);
    add_product(mean, rows_of(update.mean), step.transposed);
  }

 private:
  // Entry j's variance is what is left of larger ones: of its own before the other entries were
  // seen, and of the state's part of it at the step before. Under a wide start, that leaves few
  // digits.
  DM_INLINE bool stands_above_rounding(const Step<T, Layout> &step, int j) {
    const double own = value_of(variance(j, j)), before = earlier_variance_[j];
    earlier_variance_.set(j, own - value_of(step.observation_cov(j, j)));
    return reduced_(j, j) > 0 && reduced_(j, j) > 1e-13 * (before > own ? before : own);
  }

  // Takes from the later entries what entry j explains of them.
  DM_INLINE void eliminate(int j) {
    each_pack(layout.states, [&](int p) DM_BODY {
      whitened_gain_.row(j)[p] = Packs::splat(precisions_[j]) * cross_.row(j)[p];
    });
    for (int k = j + 1; k < layout.observed.length; ++k) {
      const T share = reduced_(k, j) * precisions_[j];
      for (int i = j + 1; i <= k; ++i) reduced_.row(k)[i] -= share * reduced_(i, j);
      for (int i = 0; i <= j; ++i) whitening_.row(k)[i] -= share * whitening_(j, i);
      each_pack(layout.states,
                [&](int p) DM_BODY { cross_.row(k)[p] -= Packs::splat(share) * cross_.row(j)[p]; });
    }
  }

  Matrix<T, Observed, States> cross_{layout.observed, layout.states};  // Z P, and then W Z P
  Matrix<T, Observed, States> whitened_gain_{layout.observed, layout.states};
  Square<T, Observed> whitening_{layout.observed}, reduced_{layout.observed};
  Vector<T, Observed> precisions_{layout.observed}, residual_{layout.observed};
  Vector<double, Observed> earlier_variance_{layout.observed};
  Square<T, States> half_{layout.states}, spare_{layout.states};
};

// Going back, a step first retreats through its transition and then absorbs its observation:
//
//   retreat    r⁺ = Tᵀ r                N⁺ = Tᵀ N T
//   absorb     u = F⁻¹ v - K r⁺         G = K N⁺        D = F⁻¹ + G Kᵀ
//              r = r⁺ + Zᵀ u            N = N⁺ - Zᵀ G - Gᵀ Z + Zᵀ D Z
//
// Between the two, the state given all of y has the mean a⁺ + P⁺ r⁺ and the covariance
// P⁺ - P⁺ N⁺ P⁺.
template <class T, class Layout>
struct Smoother {
  using States = typename Layout::States;
  using Observed = typename Layout::Observed;

  Layout layout;
  Vector<T, States> score{layout.states}, later_score{layout.states};  // r, and r before retreating
  Vector<T, States> smoothed{layout.states};
  Vector<T, Observed> solved{layout.observed};                                // u
  Square<T, States> information{layout.states};                               // N
  Square<T, States> half{layout.states}, spare{layout.states};                // the first is N T
  Matrix<T, Observed, States> informed_gain{layout.observed, layout.states};  // G
  Matrix<T, Observed, States> spare_rows{layout.observed, layout.states};
  Square<T, Observed> precision{layout.observed};  // D

  DM_INLINE void retreat_mean(const Step<T, Layout> &step) {
    later_score.assign(score);
    multiply(score, rows_of(later_score), step.transition);
  }

  DM_INLINE void smooth_mean(const Update<T, Layout> &update) {
    smoothed.assign(update.mean);
    add_product(smoothed, rows_of(score), update.cov);
  }

  DM_INLINE void absorb_mean(const Step<T, Layout> &step, const Update<T, Layout> &update) {
    each(layout.observed,
         [&](int j) DM_BODY { solved.set(j, update.weighted[j] - dot(update.gain, j, score, 0)); });
    add_product(score, rows_of(solved), step.observation);
  }

  DM_INLINE void retreat_cov(const Step<T, Layout> &step) {
    spare.clear();
    step.template add_moved<true>(spare, information);
    transpose(half, spare);
    information.clear();
    step.template add_moved<true>(information, half);
  }

  DM_INLINE void absorb_cov(const Step<T, Layout> &step, const Update<T, Layout> &update) {
    multiply(informed_gain, rows_of(update.gain), information);
    precision.each_pack([&](int j, int k) DM_BODY {
      precision.set(j, k, update.inverse(j, k) + dot(informed_gain, j, update.gain, k));
    });
    multiply(spare_rows, rows_of(precision), step.observation);
    spare_rows.add(-1.0, informed_gain);
    add_product(information, columns_of(step.observation), spare_rows);
    add_product(information, negated(columns_of(informed_gain)), step.observation);
    symmetrise(information);
  }
};

}  // namespace dualmode::statespace::DM_BUILD
