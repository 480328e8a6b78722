// Filtered, smoothed and drawn states. These kernels state only their values, and kernel.hpp
// derives the rest.
#include "kernels/linear/sweeps.h"
#include "kernels/statespace/inputs.h"
#include "kernels/statespace/smoothed_cov.h"

namespace dualmode::statespace::DM_BUILD {
namespace {

// The filter, one step at a time.
template <class T>
struct Forward {
  const System<const T> &system;
  Step<T, AnyLayout> step{system};
  Filter<T, AnyLayout> filter{system};

  // Moves to step t, which must be the next, and gives the log density of its observation.
  [[gnu::noinline]] T observe(int64_t t) {
    if (t > 0) {
      filter.advance_cov(step);
      filter.advance_mean(step);
    }
    step.move_to(t);
    const T *const y = system.y + t * system.n_observed;
    if (!filter.observe_cov(step, y)) dm::reject();
    T density = 0.0;
    filter.observe_mean(step, y, [&](const T &variance, const T &square) {
      density -= 0.5 * (dm::log(2 * std::numbers::pi * variance) + square);
    });
    if (!std::isfinite(value_of(density))) dm::reject();
    return density;
  }
};

// `covs` may be null, which spares most of the work of going back.
template <class T>
void smooth(const System<const T> &system, dm::Out<T> means, T *covs) {
  const int n = system.n_states, m = system.n_observed;
  Forward<T> forward{system};
  auto &update = forward.filter.update;
  Stack<T> records(system.steps * (n + m + n * n + m * n + m * m));
  for (int64_t t = 0; t < system.steps; ++t) {
    forward.observe(t);
    records.push(update.mean, update.weighted, update.cov, update.gain, update.inverse);
  }

  Smoother<T, AnyLayout> smoother{update.layout};
  SmoothedCov<T> cov(n);
  for (int64_t t = system.steps - 1; t >= 0; --t) {
    records.pop(update.mean, update.weighted, update.cov, update.gain, update.inverse);
    forward.step.move_to(t);
    smoother.retreat_mean(forward.step);
    smoother.smooth_mean(update);
    store(smoother.smoothed, means.row(t).data(), {1, n});
    smoother.absorb_mean(forward.step, update);
    if (!covs) continue;
    smoother.retreat_cov(forward.step);
    store(cov.at(forward.step, update.cov, smoother.information), covs + t * n * n, {n, n});
    smoother.absorb_cov(forward.step, update);
  }
}

// A row for each step from `first` on: the intercept plus a draw of the noise.
template <class T>
dm::Array<T> jolted(const Timed<const T> &intercept, const Timed<const T> &cov, dm::In<T> noise,
                    int64_t first, int64_t count) {
  const int64_t n = noise.shape(1);
  const dm::Array<T> root(n, n);
  dm::Array<T> rows(count, n);
  for (int64_t t = 0; t < count; ++t) {
    if (t == 0 || cov.varies()) take_root<T>(cov.at(t), root);
    for (int64_t i = 0; i < n; ++i) {
      rows(t, i) = intercept.at(t)[i];
      for (int64_t k = 0; k <= i; ++k) rows(t, i) += root(i, k) * noise(first + t, k);
    }
  }
  return rows;
}

// A system whose initial mean and intercepts have each taken up a draw of their noise. Its mean is
// a draw of the original's states. Its smoothed mean is a draw of them given y, and that holds
// even where a draw that ignored y would grow without bound.
template <class T>
class Jolted {
 public:
  System<const T> system;

  // The first row of `state_noise` is for the initial state. There must be at least one step.
  Jolted(const System<const T> &from, dm::In<T> state_noise, dm::In<T> observation_noise)
      : system(from),
        start_(jolted<T>({from.initial_mean, 1, 0}, {from.initial_cov, 1, 0}, state_noise, 0, 1)),
        pushes_(jolted(from.state_intercept, from.transition_cov, state_noise, 1, from.steps - 1)),
        errors_(jolted(from.observation_intercept, from.observation_cov, observation_noise, 0,
                       from.steps)) {
    system.initial_mean = start_.data();
    system.state_intercept = {pushes_.data(), from.steps - 1, from.n_states};
    system.observation_intercept = {errors_.data(), from.steps, from.n_observed};
  }

 private:
  const dm::Array<T> start_, pushes_, errors_;
};

// result = matrix x + intercept
template <class T>
void apply(const T *matrix, dm::In<T> x, const T *intercept, dm::Out<T> result) {
  for (int64_t i = 0; i < result.size(); ++i) {
    result[i] = intercept[i];
    for (int64_t k = 0; k < x.size(); ++k) result[i] += matrix[i * x.size() + k] * x[k];
  }
}

template <class T>
void follow_mean(const System<const T> &system, dm::Out<T> states, dm::Out<T> y) {
  std::copy_n(system.initial_mean, system.n_states, states.begin());
  for (int64_t t = 0; t < system.steps; ++t) {
    apply<T>(system.observation.at(t), states.row(t), system.observation_intercept.at(t), y.row(t));
    if (t + 1 < system.steps)
      apply<T>(system.transition.at(t), states.row(t), system.state_intercept.at(t),
               states.row(t + 1));
  }
}

}  // namespace
}  // namespace dualmode::statespace::DM_BUILD

using namespace dualmode::statespace;
using namespace dualmode::statespace::DM_BUILD;

template <class T>
void statespace_per_step(DM_SYSTEM_PARAMETERS, dm::In<T> y, dm::Out<T> terms) {
  const System<const T> system = checked_system(DM_SYSTEM_ARGUMENTS, y);
  Forward<T> forward{system};
  for (int64_t t = 0; t < system.steps; ++t) terms[t] = forward.observe(t);
}

template <class T>
void statespace_filter(DM_SYSTEM_PARAMETERS, dm::In<T> y, dm::Out<T> means, dm::Out<T> covs,
                       dm::Out<T> y_means, dm::Out<T> y_covs) {
  const System<const T> system = checked_system(DM_SYSTEM_ARGUMENTS, y);
  const int n = system.n_states, m = system.n_observed;
  Forward<T> forward{system};
  auto &filter = forward.filter;
  for (int64_t t = 0; t < system.steps; ++t) {
    forward.observe(t);
    symmetrise(filter.update.cov);
    store(filter.update.mean, means.row(t).data(), {1, n});
    store(filter.update.cov, covs.row(t).data(), {n, n});
    store(filter.expected, y_means.row(t).data(), {1, m});
    for (int j = 0; j < m; ++j)
      for (int k = 0; k <= j; ++k) y_covs(t, j, k) = y_covs(t, k, j) = filter.variance(j, k);
  }
}

template <class T>
void statespace_smooth(DM_SYSTEM_PARAMETERS, dm::In<T> y, dm::Out<T> means, dm::Out<T> covs) {
  smooth(checked_system(DM_SYSTEM_ARGUMENTS, y), means, covs.data());
}

template <class T>
void statespace_simulate(DM_SYSTEM_PARAMETERS, dm::In<T> state_noise, dm::In<T> observation_noise,
                         dm::Out<T> states, dm::Out<T> y) {
  const System<const T> system = checked_system(DM_SYSTEM_ARGUMENTS, observation_noise);
  if (system.steps > 0)
    follow_mean(Jolted<T>(system, state_noise, observation_noise).system, states, y);
}

template <class T>
void statespace_draw_states(DM_SYSTEM_PARAMETERS, dm::In<T> y, dm::In<T> state_noise,
                            dm::In<T> observation_noise, dm::Out<T> states) {
  const System<const T> system = checked_system(DM_SYSTEM_ARGUMENTS, y);
  if (system.steps > 0)
    smooth<T>(Jolted<T>(system, state_noise, observation_noise).system, states, nullptr);
}

DM_KERNEL(statespace_per_step, DM_SYSTEM_SHAPES "(t,m)->(t)");
DM_KERNEL(statespace_filter, DM_SYSTEM_SHAPES "(t,m)->(t,n),(t,n,n),(t,m),(t,m,m)");
DM_KERNEL(statespace_smooth, DM_SYSTEM_SHAPES "(t,m)->(t,n),(t,n,n)");
DM_KERNEL(statespace_simulate, DM_SYSTEM_SHAPES "(t,n),(t,m)->(t,n),(t,m)");
DM_KERNEL(statespace_draw_states, DM_SYSTEM_SHAPES "(t,m),(t,n),(t,m)->(t,n)");
