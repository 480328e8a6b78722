// A term's transitions over a run of gaps. They don't depend on the recursion, so they are computed
// ahead of it, a pack of gaps at a time.
#pragma once

#include "kernels/gp/factors.h"
#include "kernels/gp/term.h"
#include "kernels/linear/matrix.h"

namespace dualmode::gp::DM_BUILD {

constexpr int kRun = 64;

template <class T, int kWidth>
class Transitions {
 public:
  using Packs = Packing<T, kWidth>;
  using Pack = typename Packs::Pack;

  // The slots of one point.
  struct Slots {
    Pack *packs;
    int lane;
    DM_INLINE T operator[](int slot) const { return Packs::get(packs + slot, lane); }
    DM_INLINE void set(int slot, const T &x) const { Packs::set(packs + slot, lane, x); }
  };

  Transitions(const Term &term, const T *parameters)
      : term_(term), parameters_(parameters), values_(new_slots()) {}

  // Point i of the run gets the transition to t[first + i] from the time before, or from itself if
  // that is the first.
  [[gnu::noinline]] void compute(const T *t, int64_t first, int count) {
    n_packs_ = (count + kWidth - 1) / kWidth;
    gaps_[n_packs_ - 1] = 0.0;
    for (int i = 0; i < count; ++i)
      Packs::set(gaps_, i, first + i ? t[first + i] - t[first + i - 1] : T(0));
    for (const Block *block = term_.blocks; block != term_.blocks + term_.n_blocks; ++block) {
      for (int f = 0; f < block->n_factors; ++f) {
        const Factor &factor = block->factors[f];
        with_formula(factor, [&](const auto &formula) {
          for (int p = 0; p < n_packs_; ++p)
            formula.compute(gaps_[p], at(values_, p) + factor.slot);
        });
        if (f == 0) continue;
        each_product(block->factors[f - 1], factor,
                     [&](int64_t product, int64_t left, int64_t right) {
                       values_[product] = values_[left] * values_[right];
                     });
      }
    }
  }

  DM_INLINE Slots operator[](unsigned point) const {
    return {at(values_, point / kWidth), int(point % kWidth)};
  }

 protected:
  Pack *new_slots() const { return linear::zeros<Pack>(size_t(term_.n_slots) * (kRun / kWidth)); }
  DM_INLINE Pack *at(Pack *slots, int pack) const { return slots + size_t(pack) * term_.n_slots; }

  template <class Use>
  DM_INLINE void with_formula(const Factor &factor, const Use &use) const {
    const T *const own = parameters_ + factor.parameter;
    if (factor.kind == kExponential) use(Exponential<T, kWidth>(own));
    if (factor.kind == kOscillator) use(Oscillator<T, kWidth>(own));
    if (factor.kind == kMatern52) use(Matern52<T, kWidth>(own));
  }

  // Calls use(product, left, right) with the places of each element of a Kronecker product and of
  // its two factors, through all the packs.
  template <class Use>
  DM_INLINE void each_product(const Factor &before, const Factor &factor, const Use &use) const {
    const int outer = before.product_size, inner = factor.size, size = factor.product_size;
    for (int row = 0; row < size; ++row) {
      for (int column = 0; column < size; ++column) {
        const int product = factor.product_slot + row * size + column;
        const int left = before.product_slot + row / inner * outer + column / inner;
        const int right = factor.slot + row % inner * inner + column % inner;
        for (int64_t p = 0, base = 0; p < n_packs_; ++p, base += term_.n_slots)
          use(base + product, base + left, base + right);
      }
    }
  }

  const Term &term_;
  const T *parameters_;
  Pack *values_;
  Pack gaps_[kRun / kWidth]{};
  int n_packs_ = 0;
};

// Also takes the cotangents of a run's transitions back to the parameters and the times.
template <class T, int kWidth>
class ReversibleTransitions : public Transitions<T, kWidth> {
  using Base = Transitions<T, kWidth>;
  using Base::term_, Base::values_, Base::gaps_, Base::n_packs_, Base::at;

 public:
  using typename Base::Pack, typename Base::Packs, typename Base::Slots;

  ReversibleTransitions(const Term &term, const T *parameters)
      : Base(term, parameters), cotangents_(this->new_slots()) {}

  DM_INLINE Slots cotangent(unsigned point) const {
    return {at(cotangents_, point / kWidth), int(point % kWidth)};
  }

  // For the run that was computed last. `by_t` may be null.
  [[gnu::noinline]] void pull(int64_t first, int count, T *by_parameters, T *by_t) {
    for (int point = count; point < n_packs_ * kWidth; ++point)
      for (int slot = 0; slot < term_.n_slots; ++slot) cotangent(point).set(slot, 0.0);
    Pack by_gaps[kRun / kWidth]{};
    for (const Block *block = term_.blocks; block != term_.blocks + term_.n_blocks; ++block) {
      for (int f = block->n_factors - 1; f >= 0; --f) {
        if (f > 0) pull_product(block->factors[f - 1], block->factors[f]);
        pull_factor(block->factors[f], by_parameters, by_gaps);
      }
    }
    for (int i = first ? 0 : 1; by_t && i < count; ++i) {
      by_t[first + i] += Packs::get(by_gaps, i);
      by_t[first + i - 1] -= Packs::get(by_gaps, i);
    }
  }

 private:
  void pull_product(const Factor &before, const Factor &factor) {
    this->each_product(before, factor, [&](int64_t, int64_t left, int64_t right) {
      cotangents_[left] = cotangents_[right] = 0.0;
    });
    this->each_product(before, factor, [&](int64_t product, int64_t left, int64_t right) {
      cotangents_[left] += cotangents_[product] * values_[right];
      cotangents_[right] += cotangents_[product] * values_[left];
    });
  }

  void pull_factor(const Factor &factor, T *by_parameters, Pack *by_gaps) {
    Pack by_own[2]{};
    this->with_formula(factor, [&](const auto &formula) DM_BODY {
      for (int p = 0; p < n_packs_; ++p)
        formula.pull(gaps_[p], at(values_, p) + factor.slot, at(cotangents_, p) + factor.slot,
                     by_own, by_gaps[p]);
    });
    by_parameters[factor.parameter] += Packs::sum(by_own[0]);
    if (factor.kind == kOscillator) by_parameters[factor.parameter + 1] += Packs::sum(by_own[1]);
  }

  Pack *cotangents_;
};

}  // namespace dualmode::gp::DM_BUILD
