// The log density as a kernel. Its gradient is written by hand, and kernel.hpp runs that with dual
// numbers for second derivatives.
#include "kernels/statespace/statespace.h"

#include "host/registry.h"
#include "kernels/statespace/inputs.h"
#include "kernels/statespace/logpdf.h"

namespace dualmode::statespace {
namespace {

template <class T>
double finite_logpdf(const System<const T> &system, const System<T> *slopes) {
  const double density = DM_DISPATCH(logpdf<T>)(system, slopes);
  if (!std::isfinite(density)) dm::reject();
  return density;
}

template <class T>
Timed<T> like(const Timed<const T> &array, dm::Out<T> slope) {
  return {slope.data_if_wanted(), array.count, array.size};
}

}  // namespace
}  // namespace dualmode::statespace

template <class T>
void statespace_logpdf(DM_SYSTEM_PARAMETERS, dm::In<T> y, T &density) {
  using namespace dualmode::statespace;
  density = finite_logpdf<T>(checked_system(DM_SYSTEM_ARGUMENTS, y), nullptr);
}

template <class T>
void statespace_logpdf_grad(DM_SYSTEM_PARAMETERS, dm::In<T> y, T &density, dm::Out<T> by_transition,
                            dm::Out<T> by_transition_cov, dm::Out<T> by_state_intercept,
                            dm::Out<T> by_observation, dm::Out<T> by_observation_cov,
                            dm::Out<T> by_observation_intercept, dm::Out<T> by_initial_mean,
                            dm::Out<T> by_initial_cov, dm::Out<T> by_y) {
  using namespace dualmode::statespace;
  const System<const T> system = checked_system(DM_SYSTEM_ARGUMENTS, y);
  const System<T> slopes{like(system.transition, by_transition),
                         like(system.transition_cov, by_transition_cov),
                         like(system.state_intercept, by_state_intercept),
                         like(system.observation, by_observation),
                         like(system.observation_cov, by_observation_cov),
                         like(system.observation_intercept, by_observation_intercept),
                         by_initial_mean.data(),
                         by_initial_cov.data(),
                         by_y.data_if_wanted(),
                         system.n_states,
                         system.n_observed,
                         system.steps};
  density = finite_logpdf(system, &slopes);
}

DM_KERNEL(statespace_logpdf, DM_SYSTEM_SHAPES "(t,m)->()", .density = true);

extern "C" const dm_kernel dm_kernel_statespace_per_step, dm_kernel_statespace_filter,
    dm_kernel_statespace_smooth, dm_kernel_statespace_simulate, dm_kernel_statespace_draw_states,
    dm_kernel_statespace_stationary;

void dualmode::statespace::add_kernels() {
  add_kernel("statespace.logpdf", &dm_kernel_statespace_logpdf);
  add_kernel("statespace.per_step", &dm_kernel_statespace_per_step);
  add_kernel("statespace.filter", &dm_kernel_statespace_filter);
  add_kernel("statespace.smooth", &dm_kernel_statespace_smooth);
  add_kernel("statespace.simulate", &dm_kernel_statespace_simulate);
  add_kernel("statespace.draw_states", &dm_kernel_statespace_draw_states);
  add_kernel("statespace.stationary", &dm_kernel_statespace_stationary);
}
