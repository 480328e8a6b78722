// Steps over which the covariances have converged, so that only the means move. With B = K Tᵀ and
// L = T - Bᵀ Z, each depends on the one before through a single product:
//
//   the next a = L a + Bᵀ (y - d) + c        r = Lᵀ (the next r) + Zᵀ F⁻¹ v
//
// The loops work on local copies, which stay in registers.
#pragma once

#include "kernels/linear/sweeps.h"
#include "kernels/statespace/recursion.h"

namespace dualmode::statespace::DM_BUILD {

template <class T, class Layout>
class Steady {
  using States = typename Layout::States;
  using Observed = typename Layout::Observed;
  using Pack = typename Packing<T, States::width>::Pack;

 public:
  explicit Steady(const Layout &layout) : layout_(layout) {}

  // Moves `mean` through the steps, and gives the sum of vᵀ F⁻¹ v. `records` may be null.
  [[gnu::noinline]] double forward(const System<const T> &system, const Step<T, Layout> &step,
                                   const Update<T, Layout> &update, int64_t begin, int64_t end,
                                   Vector<T, States> &mean, Records<T, Pack> *records) {
    prepare(step, update);
    transpose(spare_, closed_);
    const auto closed = spare_;
    const auto push = push_, observation = step.observation, gain = update.gain;
    const auto intercept = step.state_intercept;
    const auto inverse = update.inverse;
    const auto offsets = system.observation_intercept;
    auto a = mean, earlier = vector_;
    auto shifted = shifted_, residual = residual_, weighted = weighted_;
    auto stacks = records ? *records : Records<T, Pack>{};
    const T *y = system.y + begin * layout_.observed.length;
    double squares = 0;
    for (int64_t t = begin; t < end; ++t, y += layout_.observed.length) {
      earlier.assign(a);
      each(layout_.observed, [&](int j) DM_BODY {
        shifted.set(j, y[j] - offsets.at(t)[j]);
        residual.set(j, shifted[j] - dot(observation, j, earlier, 0));
      });
      a.assign(intercept);
      add_product(a, rows_of(shifted), push);
      add_product(a, rows_of(earlier), closed);
      multiply(weighted, rows_of(residual), inverse);
      squares += value_of(dot(residual, weighted));
      if (!records) continue;
      add_product(earlier, rows_of(residual), gain);
      stacks.packs.push(earlier);
      stacks.numbers.push(weighted);
    }
    mean = a;
    if (records) *records = stacks;
    return squares;
  }

  // Moves `score` back through the steps, and adds the terms of the derivatives that hold r or u.
  [[gnu::noinline]] void backward(const System<T> &slopes, const Step<T, Layout> &step,
                                  const Update<T, Layout> &update, int64_t begin, int64_t end,
                                  Vector<T, States> &score, Records<T, Pack> &records,
                                  Matrices<T, Layout> &total) {
    prepare(step, update);
    spare_.clear();
    step.add_moved(spare_, update.cov);
    const auto closed = closed_, reach = spare_;
    const auto push = push_, observation = step.observation;
    const auto by_offsets = slopes.observation_intercept;
    const bool needs_states = slopes.transition.data || slopes.observation.data;
    T *const by_y = slopes.y, *const by_offset = by_offsets.varies() ? by_offsets.data : nullptr;
    auto r = score, later = vector_, smoothed = smoothed_;
    auto weighted = weighted_, u = residual_;
    auto by = total;
    auto stacks = records;
    for (int64_t t = end - 1; t >= begin; --t) {
      stacks.packs.pop(smoothed);
      stacks.numbers.pop(weighted);
      later.assign(r);
      multiply(r, rows_of(weighted), observation);
      add_product(r, rows_of(later), closed);
      each(layout_.observed, [&](int j) DM_BODY {
        u.set(j, weighted[j] - dot(push, j, later, 0));
        if (by_y) by_y[t * layout_.observed.length + j] = -u[j];
        if (by_offset) by_offset[t * layout_.observed.length + j] = u[j];
      });
      if (needs_states) {
        add_product(smoothed, rows_of(later), reach);
        add_product(by.transition, columns_of(later), smoothed);
        add_product(by.observation, columns_of(u), smoothed);
      }
      add_product(by.transition_cov, columns_of(later), later);
      add_product(by.observation_cov, columns_of(u), u);
      by.state_intercept.add(later);
      if (!by_offset) by.observation_intercept.add(u);
    }
    score = r;
    total = by;
    records = stacks;
  }

 private:
  void prepare(const Step<T, Layout> &step, const Update<T, Layout> &update) {
    multiply(push_, rows_of(update.gain), step.transposed);
    closed_.assign(step.transition);
    add_product(closed_, negated(columns_of(push_)), step.observation);
  }

  const Layout layout_;
  Matrix<T, Observed, States> push_{layout_.observed, layout_.states};  // B
  Square<T, States> closed_{layout_.states}, spare_{layout_.states};    // the first is L
  Vector<T, States> vector_{layout_.states}, smoothed_{layout_.states};
  Vector<T, Observed> shifted_{layout_.observed}, residual_{layout_.observed};
  Vector<T, Observed> weighted_{layout_.observed};
};

}  // namespace dualmode::statespace::DM_BUILD
