// The log density and its gradient: the steps of recursion.h, forward and back along a series.
#include "kernels/gp/logpdf.h"

#include "kernels/gp/recursion.h"
#include "kernels/gp/transitions.h"
#include "kernels/linear/sweeps.h"

namespace dualmode::gp::DM_BUILD {
namespace {

template <class T, class Layout>
class Recursion {
  using Axis = typename Layout::Axis;
  using Pack = typename Packing<T, Axis::width>::Pack;

 public:
  Recursion(const Term &term, const T *parameters, const Series<T> &series)
      : term_(term), series_(series), transitions_(term, parameters), filter_(term, parameters) {}

  double value() {
    LogDensity density;
    forward(0, series_.size, density, /*records=*/false);
    return density.total();
  }

  double value_and_gradient(const Slopes<T> &slopes) {
    const size_t state = filter_.mean.count_packs() + filter_.explained.count_packs();
    const size_t record = state + filter_.gain.count_packs();
    const Stretches stretches(series_.size, record * sizeof(Pack) + 2 * sizeof(T));
    checkpoints_ = Stack<Pack>(state * stretches.count);
    records_ = Stack<Pack>(record * stretches.length);
    numbers_ = Stack<T>(2 * stretches.length);
    slopes_ = slopes;
    return sweep_both_ways(*this, stretches);
  }

  void save_checkpoint() { checkpoints_.push(filter_.mean, filter_.explained); }
  void restore_checkpoint() { checkpoints_.pop(filter_.mean, filter_.explained); }

  void forward(int64_t begin, int64_t end, LogDensity &density, bool records) {
    for (int64_t first = begin; first < end; first += kRun) {
      const int count = end - first < kRun ? end - first : kRun;
      transitions_.compute(series_.t, first, count);
      forward_run(first, count, density, records);
    }
  }

  void backward(int64_t begin, int64_t end) {
    for (int64_t last = end; last > begin; last -= kRun) {
      const int count = last - begin < kRun ? last - begin : kRun;
      transitions_.compute(series_.t, last - count, count);
      backward_run(last - count, count);
      transitions_.pull(last - count, count, slopes_.parameters, slopes_.t);
    }
  }

 private:
  [[gnu::noinline]] void forward_run(int64_t first, int count, LogDensity &total, bool records) {
    auto filter = filter_;
    auto stack = records_;
    auto numbers = numbers_;
    LogDensity density = total;
    for (int i = 0; i < count; ++i) {
      if (records) stack.push(filter.mean, filter.explained);
      const T variance =
          filter.advance(transitions_[i]) + series_.diag[(first + i) * series_.diag_step];
      const T residual = series_.y[first + i] - filter.observed(filter.mean);
      const T precision = 1 / variance, weighted = residual * precision;
      filter.observe(residual, precision);
      density.add(value_of(variance),
                  filter.is_positive(variance) ? value_of(residual) * value_of(weighted) : NAN);
      if (!records) continue;
      stack.push(filter.gain);
      numbers.push_one(precision);
      numbers.push_one(weighted);
    }
    filter_.mean = filter.mean;
    filter_.explained = filter.explained;
    records_ = stack;
    numbers_ = numbers;
    total = density;
  }

  // With (e, D) as the smoother solves them, and f, S and r⁺ = Φᵀ r those of the time before:
  //
  //   by y     -e                       by v    r e + N u / d + h (e² - D) / 2
  //   by diag  (e² - D) / 2             by Φ    r (f - S r⁺)ᵀ + N Φ S
  [[gnu::noinline]] void backward_run(int64_t first, int count) {
    auto smoother = smoother_;
    auto past = filter_;
    auto stack = records_;
    auto numbers = numbers_;
    auto by_variances = by_variances_;
    by_variances.clear();
    T by_noise = 0;
    for (int i = count - 1; i >= 0; --i) {
      stack.pop(past.mean, past.explained, past.gain);
      const T weighted = numbers.pop_one(), precision = numbers.pop_one();
      const auto solved = smoother.solve(past.gain, weighted, precision);
      const T by_diag = 0.5 * (solved.residual * solved.residual - solved.precision);
      slopes_.y[first + i] = -solved.residual;
      if (series_.diag_step) slopes_.diag[first + i] = by_diag;
      by_noise += by_diag;
      by_variances.add(solved.residual, smoother.score);
      by_variances.add(1.0, smoother.informed_gain);

      smoother.absorb(solved);
      smoother.retreat(transitions_[i]);
      add_product(past.mean, scaled(-1.0, rows_of(smoother.score)), past.explained);
      const auto by_phi = transitions_.cotangent(i);
      each(past.layout.states, [&](int row) DM_BODY {
        past.layout.each_neighbour(row, [&](int k, int slot, int) DM_BODY {
          by_phi.set(slot, smoother.spare_vector[row] * past.mean[k] +
                               dot(smoother.half, row, past.explained, k));
        });
      });
    }
    if (!series_.diag_step) slopes_.diag[0] += by_noise;
    past.layout.each_block([&](int b, int state) DM_BODY {
      slopes_.parameters[term_.blocks[b].parameter] += by_variances[state] + by_noise;
    });
    smoother_.score = smoother.score;
    smoother_.information = smoother.information;
    records_ = stack;
    numbers_ = numbers;
  }

  const Term &term_;
  const Series<T> series_;
  ReversibleTransitions<T, 4> transitions_;
  Filter<T, Layout> filter_;
  Smoother<T, Layout> smoother_{filter_.layout};
  Vector<T, Axis> by_variances_{filter_.layout.states};
  Stack<Pack> checkpoints_, records_;
  Stack<T> numbers_;
  Slopes<T> slopes_{};
};

// In the first of the layouts that fits the term. The last fits any.
template <class T, class Layout, class... Others>
double run(const Term &term, const T *parameters, const Series<T> &series,
           const Slopes<T> *slopes) {
  if constexpr (sizeof...(Others) > 0)
    if (!Layout::fits(term)) return run<T, Others...>(term, parameters, series, slopes);
  Recursion<T, Layout> recursion(term, parameters, series);
  return slopes ? recursion.value_and_gradient(*slopes) : recursion.value();
}

}  // namespace

template <class T>
double logpdf(const Term &term, const T *parameters, const Series<T> &series,
              const Slopes<T> *slopes) {
  return run<T, EqualBlocks<1, 1>, EqualBlocks<2, 1>, EqualBlocks<3, 1>, EqualBlocks<2, 2>,
             EqualBlocks<2, 3>, AnyBlocks<4>>(term, parameters, series, slopes);
}

template double logpdf(const Term &, const double *, const Series<double> &,
                       const Slopes<double> *);
template double logpdf(const Term &, const First *, const Series<First> &, const Slopes<First> *);

}  // namespace dualmode::gp::DM_BUILD
