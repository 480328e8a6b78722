// A term's transitions over a run of gaps, with their adjoint. They don't depend on the recursion,
// so they are computed ahead of it.
//
// `slots` has the term's slots for the first gap, then for the second, and so on.
#pragma once

#include "kernels/gp/factors.h"
#include "kernels/gp/term.h"
#include "kernels/linear/matrix.h"

namespace dualmode::gp::DM_BUILD {

template <class T, int kWidth>
class Transitions {
  using Pack = typename Packing<T, kWidth>::Pack;

 public:
  Transitions(const Term &term, const T *parameters) : term_(term), parameters_(parameters) {}

  [[gnu::noinline]] void compute(const Pack *gaps, int count, Pack *slots) const {
    for (const Block *block = term_.blocks; block != term_.blocks + term_.n_blocks; ++block) {
      for (int f = 0; f < block->n_factors; ++f) {
        const Factor &factor = block->factors[f];
        with_formula(factor, [&](const auto &formula) DM_BODY {
          for (int64_t i = 0, base = 0; i < count; ++i, base += term_.n_slots)
            formula.compute(gaps[i], slots + base + factor.slot, slots + base + factor.saved_slot);
        });
        if (f == 0) continue;
        each_product(block->factors[f - 1], factor, count,
                     [&](int64_t product, int64_t left, int64_t right) {
                       slots[product] = slots[left] * slots[right];
                     });
      }
    }
  }

  // Takes the cotangents of the blocks' slots, and adds to those of the parameters and the gaps.
  [[gnu::noinline]] void pull(const Pack *gaps, int count, const Pack *slots, Pack *by_slots,
                              Pack *by_parameters, Pack *by_gaps) const {
    for (const Block *block = term_.blocks; block != term_.blocks + term_.n_blocks; ++block) {
      for (int f = block->n_factors - 1; f >= 0; --f) {
        const Factor &factor = block->factors[f];
        if (f > 0) pull_product(block->factors[f - 1], factor, count, slots, by_slots);
        Pack by_own[2]{};
        with_formula(factor, [&](const auto &formula) DM_BODY {
          for (int64_t i = 0, base = 0; i < count; ++i, base += term_.n_slots) {
            const Pack *const phi = slots + base + factor.slot;
            const Pack *const by_phi = by_slots + base + factor.slot;
            formula.pull(gaps[i], phi, slots + base + factor.saved_slot, by_phi, by_own);
            if (by_gaps) by_gaps[i] += formula.by_gap(phi, by_phi);
          }
        });
        by_parameters[factor.parameter] += by_own[0];
        if (factor.kind == kOscillator) by_parameters[factor.parameter + 1] += by_own[1];
      }
    }
  }

 private:
  template <class Use>
  DM_INLINE void with_formula(const Factor &factor, const Use &use) const {
    const T *const own = parameters_ + factor.parameter;
    if (factor.kind == kExponential) use(Exponential<T, kWidth>(own));
    if (factor.kind == kOscillator) use(Oscillator<T, kWidth>(own));
    if (factor.kind == kMatern52) use(Matern52<T, kWidth>(own));
  }

  // Calls use(product, left, right) with the places of each element of a Kronecker product and of
  // its two factors, for each of so many gaps.
  template <class Use>
  DM_INLINE void each_product(const Factor &before, const Factor &factor, int count,
                              const Use &use) const {
    const int outer = before.product_size, inner = factor.size, size = factor.product_size;
    for (int row = 0; row < size; ++row) {
      for (int column = 0; column < size; ++column) {
        const int product = factor.product_slot + row * size + column;
        const int left = before.product_slot + row / inner * outer + column / inner;
        const int right = factor.slot + row % inner * inner + column % inner;
        for (int64_t i = 0, base = 0; i < count; ++i, base += term_.n_slots)
          use(base + product, base + left, base + right);
      }
    }
  }

  void pull_product(const Factor &before, const Factor &factor, int count, const Pack *slots,
                    Pack *by_slots) const {
    each_product(before, factor, count, [&](int64_t, int64_t left, int64_t right) {
      by_slots[left] = by_slots[right] = 0.0;
    });
    each_product(before, factor, count, [&](int64_t product, int64_t left, int64_t right) {
      by_slots[left] += by_slots[product] * slots[right];
      by_slots[right] += by_slots[product] * slots[left];
    });
  }

  const Term &term_;
  const T *parameters_;
};

}  // namespace dualmode::gp::DM_BUILD
