// Checks a kernel's arguments, and gathers them into a System.
#pragma once

#include "kernels/statespace/covariances.h"
#include "kernels/statespace/system.h"

// What every kernel's signature, parameters and call of `checked_system` start with.
#define DM_SYSTEM_SHAPES "(a,n,n),(b,n,n),(c,n),(d,m,n),(e,m,m),(f,m),(n),(n,n),"
#define DM_SYSTEM_PARAMETERS                                                             \
  dm::In<T> transition, dm::In<T> transition_cov, dm::In<T> state_intercept,             \
      dm::In<T> observation, dm::In<T> observation_cov, dm::In<T> observation_intercept, \
      dm::In<T> initial_mean, dm::In<T> initial_cov
#define DM_SYSTEM_ARGUMENTS                                                  \
  transition, transition_cov, state_intercept, observation, observation_cov, \
      observation_intercept, initial_mean, initial_cov

namespace dualmode::statespace {

constexpr int kMostStates = 1 << 14;

template <class T>
void reject_unless_finite(const T *numbers, int64_t count) {
  bool is_finite = true;
  for (int64_t i = 0; i < count; ++i) is_finite &= std::isfinite(value_of(numbers[i]));
  if (!is_finite) dm::reject();
}

// An array with one matrix for all steps, or the `needed` ones that the series uses. It may also
// have one for every step, though the last is then perhaps unused.
template <class T>
Timed<const T> checked_in_time(const char *name, dm::In<T> array, int64_t needed, int64_t steps) {
  const int64_t given = array.shape(0);
  if (given != 1 && given != needed && given != steps)
    dm::fail(std::string(name) + " is given for " + std::to_string(given) + " steps, and y has " +
             std::to_string(steps));
  const Timed<const T> timed{array.data(), given == 1 ? 1 : needed,
                             given ? array.size() / given : 0};
  reject_unless_finite(timed.data, timed.count * timed.size);
  return timed;
}

template <class T>
void reject_unless_covariances(const Timed<const T> &matrices, int n) {
  const dm::Array<double> work(n, n);
  for (int64_t k = 0; k < matrices.count; ++k)
    if (!is_covariance(matrices.at(k), n, work.data())) dm::reject();
}

template <class T>
System<const T> checked_system(DM_SYSTEM_PARAMETERS, dm::In<T> y) {
  if (initial_mean.size() > kMostStates || y.shape(1) > kMostStates)
    dm::fail("a system may have at most 16384 states, and as many observed series");
  const int64_t steps = y.shape(0), moves = std::max<int64_t>(steps - 1, 0);
  const System<const T> system{
      checked_in_time("transition", transition, moves, steps),
      checked_in_time("transition_cov", transition_cov, moves, steps),
      checked_in_time("state_intercept", state_intercept, moves, steps),
      checked_in_time("observation", observation, steps, steps),
      checked_in_time("observation_cov", observation_cov, steps, steps),
      checked_in_time("observation_intercept", observation_intercept, steps, steps),
      initial_mean.data(),
      initial_cov.data(),
      y.data(),
      int(initial_mean.size()),
      int(y.shape(1)),
      steps};
  reject_unless_finite(initial_mean.data(), initial_mean.size());
  reject_unless_finite(initial_cov.data(), initial_cov.size());
  reject_unless_covariances(system.transition_cov, system.n_states);
  reject_unless_covariances(system.observation_cov, system.n_observed);
  reject_unless_covariances<T>({initial_cov.data(), 1, initial_cov.size()}, system.n_states);
  return system;
}

}  // namespace dualmode::statespace
