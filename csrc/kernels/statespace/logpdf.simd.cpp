// The log density and its gradient: the steps of recursion.h, forward and back along a series.
//
// If the matrices are constant, P and N converge along a run of complete observations. Each is held
// once a step changes it by no more than rounding, and the rest of the run computes only means.
#include "kernels/statespace/logpdf.h"

#include "kernels/linear/sweeps.h"
#include "kernels/statespace/steady.h"

namespace dualmode::statespace::DM_BUILD {
namespace {

constexpr int kStepsBetweenChecks = 8;
constexpr double kUnchanged = 7e-15;  // a relative change that is no more than rounding

// The sum of normal log densities. It multiplies the variances, to take few logarithms.
class LogDensity {
 public:
  // `square` is that of the residual, over the variance.
  DM_INLINE void add(double variance, double square) {
    const double product = product_ * variance;
    if (product > 1e-150 && product < 1e150) [[likely]] {
      product_ = product;
    } else {
      logarithms_ += ::log(product_) + ::log(variance);
      product_ = 1;
    }
    squares_ += square;
    ++count_;
  }

  void add_sums(int64_t count, double logarithms, double squares) {
    logarithms_ += logarithms;
    squares_ += squares;
    count_ += count;
  }

  DM_INLINE double total() const {
    return -(squares_ + logarithms_ + ::log(product_) + count_ * ::log(2 * std::numbers::pi)) / 2;
  }

 private:
  double product_ = 1, logarithms_ = 0, squares_ = 0;
  int64_t count_ = 0;
};

bool is_unchanged(double now, double before, double in_row, double in_column) {
  const double scale = ::fabs(now) + ::sqrt(::fabs(in_row)) * ::sqrt(::fabs(in_column));
  return ::fabs(now - before) <= kUnchanged * scale;
}

bool is_unchanged(const First &now, const First &before, const First &in_row,
                  const First &in_column) {
  return is_unchanged(now.value, before.value, in_row.value, in_column.value) &&
         is_unchanged(now.tangent, before.tangent, in_row.tangent, in_column.tangent);
}

template <class T, class Axis>
[[gnu::noinline]] bool has_converged(const Square<T, Axis> &now, const Square<T, Axis> &before) {
  for (int i = 0; i < now.rows.length; ++i)
    for (int j = 0; j <= i; ++j)
      if (!is_unchanged(now(i, j), before(i, j), now(i, i), now(j, j))) return false;
  return true;
}

template <class T, class Layout>
class Recursion {
  using Pack = typename Packing<T, Layout::States::width>::Pack;

 public:
  explicit Recursion(const System<const T> &system)
      : system_(system),
        may_converge_(!system.transition.varies() && !system.transition_cov.varies() &&
                      !system.state_intercept.varies() && !system.observation.varies() &&
                      !system.observation_cov.varies()) {}

  double value() { return forward(0, system_.steps, /*records=*/false); }

  double value_and_gradient(const System<T> &slopes) {
    const auto &update = filter_.update;
    const size_t state = update.mean.count_packs() + update.cov.count_packs();
    const size_t packs = state + update.gain.count_packs();
    const size_t numbers = update.weighted.count_packs() + update.inverse.count_packs();
    const Stretches stretches(system_.steps,
                              packs * sizeof(Pack) + numbers * sizeof(T) + sizeof(int64_t));
    checkpoints_ = Stack<Pack>(state * stretches.count);
    records_ = {Stack<Pack>(packs * stretches.length), Stack<T>(numbers * stretches.length)};
    steady_counts_ = Stack<int64_t>(stretches.length);
    slopes_ = slopes;
    const double density = sweep_both_ways(*this, stretches);
    store_remaining_slopes();
    return density;
  }

  void save_checkpoint() { checkpoints_.push(filter_.mean, filter_.cov); }
  void restore_checkpoint() { checkpoints_.pop(filter_.mean, filter_.cov); }

  // A step is recorded after the steady ones that follow it, since they need its covariances.
  [[gnu::noinline]] double forward(int64_t begin, int64_t end, bool records) {
    LogDensity density;
    const auto add = [&](const T &variance, const T &square)
                         DM_BODY { density.add(value_of(variance), value_of(square)); };
    const auto &update = filter_.update;
    for (int64_t t = begin; t < end;) {
      step_.move_to(t);
      if (!filter_.observe_cov(step_, y_at(t))) add(1.0, NAN);  // the total is then NaN
      filter_.observe_mean(step_, y_at(t), add);
      filter_.advance_mean(step_);
      const bool checks = may_converge_ && t % kStepsBetweenChecks == 0 && is_complete(t);
      if (checks) before_.assign(filter_.cov);
      filter_.advance_cov(step_);
      ++t;
      const int64_t first = t;  // of the steady steps, if any follow
      if (checks && has_converged(filter_.cov, before_))
        while (t < end && is_complete(t)) ++t;
      if (const int64_t count = t - first) {
        const double squares = steady_.forward(system_, step_, update, first, t, filter_.mean,
                                               records ? &records_ : nullptr);
        density.add_sums(count * system_.n_observed, count * filter_.log_determinant(), squares);
      }
      if (!records) continue;
      records_.packs.push(update.mean, update.cov, update.gain);
      records_.numbers.push(update.weighted, update.inverse);
      steady_counts_.push_one(t - first);
    }
    return density.total();
  }

  [[gnu::noinline]] void backward(int64_t begin, int64_t end) {
    auto &update = filter_.update;
    for (int64_t t = end - 1; t >= begin; --t) {
      records_.packs.pop(update.mean, update.cov, update.gain);
      records_.numbers.pop(update.weighted, update.inverse);
      const int64_t count = steady_counts_.pop_one();
      t -= count;
      step_.move_to(t);
      if (count)
        steady_.backward(slopes_, step_, update, t + 1, t + 1 + count, smoother_.score, records_,
                         by_);
      pull_through_means(t);
      for (int64_t left = count + 1, alike = 1; left > 0;) {
        const bool checks = left % kStepsBetweenChecks == 0;
        if (checks) before_.assign(smoother_.information);
        pull_through_covariances(alike);
        left -= alike;
        if (checks && has_converged(smoother_.information, before_)) alike = left;
      }
      if (step_.varies()) store_slopes_that_vary(t);
    }
  }

 private:
  DM_INLINE const T *y_at(int64_t t) const { return system_.y + t * layout_.observed.length; }

  DM_INLINE bool is_complete(int64_t t) const {
    bool has_all = true;
    each(layout_.observed, [&](int j) DM_BODY { has_all &= !is_missing(y_at(t)[j]); });
    return has_all;
  }

  // With x the smoothed state, and r and N those of the step after, the derivatives are
  //
  //   by T   r xᵀ - N T P⁺        by Q   (r rᵀ - N) / 2        by c   r
  //   by Z   u xᵀ - K + G P⁺      by H   (u uᵀ - D) / 2        by d   u        by y   -u
  //
  // This adds the terms with r or u. Those by Q and H are halved when they are stored.
  DM_INLINE void pull_through_means(int64_t t) {
    const auto &r = smoother_.later_score;
    const auto &u = smoother_.solved;
    smoother_.retreat_mean(step_);
    if (slopes_.transition.data || slopes_.observation.data) smoother_.smooth_mean(filter_.update);
    smoother_.absorb_mean(step_, filter_.update);
    if (slopes_.transition.data) add_product(by_.transition, columns_of(r), smoother_.smoothed);
    if (slopes_.observation.data) add_product(by_.observation, columns_of(u), smoother_.smoothed);
    add_product(by_.transition_cov, columns_of(r), r);
    add_product(by_.observation_cov, columns_of(u), u);
    by_.state_intercept.add(r);
    by_.observation_intercept.add(u);
    if (T *const by_y = slopes_.y)
      each(layout_.observed, [&](int j) DM_BODY { by_y[t * layout_.observed.length + j] = -u[j]; });
  }

  // And this the others, for so many steps that are alike.
  DM_INLINE void pull_through_covariances(double steps) {
    const auto &update = filter_.update;
    by_.transition_cov.add(-steps, smoother_.information);
    smoother_.retreat_cov(step_);
    smoother_.absorb_cov(step_, update);
    by_.observation_cov.add(-steps, smoother_.precision);
    if (slopes_.transition.data) {
      smoother_.spare.clear();
      if constexpr (Layout::States::is_fixed)
        add_product(smoother_.spare, rows_of(smoother_.half), update.cov);
      else
        add_dense_product(smoother_.spare, smoother_.half, update.cov);
      by_.transition.add(-steps, smoother_.spare);
    }
    if (slopes_.observation.data) {
      add_product(by_.observation, scaled(steps, rows_of(smoother_.informed_gain)), update.cov);
      by_.observation.add(-steps, update.gain);
    }
  }

  template <class M>
  static void store_slope(const M &matrix, T *to, Part part) {
    store(matrix, to, part);
    for (int i = 0; part.is_symmetric && i < part.rows * part.columns; ++i) to[i] *= 0.5;
  }

  // The last step's transition has the derivative 0. It is stored first, and so is overwritten.
  [[gnu::noinline]] void store_slopes_that_vary(int64_t t) {
    by_.each_part(slopes_, [&](auto &matrix, const auto &array, Part part) DM_BODY {
      if (!array.data || !array.varies()) return;
      store_slope(matrix, array.at(t), part);
      matrix.clear();
    });
  }

  void store_remaining_slopes() {
    by_.each_part(slopes_, [&](auto &matrix, const auto &array, Part part) {
      if (array.data && array.count == 1) store_slope(matrix, array.data, part);
    });
    const int n = system_.n_states;
    const auto &r = smoother_.score;
    store(r, slopes_.initial_mean, {1, n});
    for (int i = 0; i < n; ++i)
      for (int j = 0; j < n; ++j)
        slopes_.initial_cov[i * n + j] = 0.5 * (r[i] * r[j] - smoother_.information(i, j));
  }

  const System<const T> system_;
  const bool may_converge_;
  const Layout layout_{system_};
  Step<T, Layout> step_{system_};
  Filter<T, Layout> filter_{system_};
  Smoother<T, Layout> smoother_{layout_};
  Matrices<T, Layout> by_{layout_};
  Square<T, typename Layout::States> before_{layout_.states};
  Steady<T, Layout> steady_{layout_};
  Stack<Pack> checkpoints_;
  Records<T, Pack> records_;
  Stack<int64_t> steady_counts_;  // how many steady steps follow each of the others
  System<T> slopes_{};
};

// In the first of the layouts that fits the system. The last fits any.
template <class T, class Layout, class... Others>
double run(const System<const T> &system, const System<T> *slopes) {
  if constexpr (sizeof...(Others) > 0)
    if (!Layout::fits(system)) return run<T, Others...>(system, slopes);
  Recursion<T, Layout> recursion(system);
  return slopes ? recursion.value_and_gradient(*slopes) : recursion.value();
}

}  // namespace

template <class T>
double logpdf(const System<const T> &system, const System<T> *slopes) {
  using Any = Layout<Dynamic<4>, Dynamic<1>>;
  if constexpr (kHasFixedLayouts)
    return run<T, Layout<Fixed<2>, Fixed<1>>, Layout<Fixed<4, 4>, Fixed<1>>,
               Layout<Fixed<4, 4>, Fixed<2>>, Layout<Dynamic<4>, Fixed<1>>, Any>(system, slopes);
  else
    return run<T, Any>(system, slopes);
}

template double logpdf(const System<const double> &, const System<double> *);
template double logpdf(const System<const First> &, const System<First> *);

}  // namespace dualmode::statespace::DM_BUILD
