// Linear Gaussian state-space models. dualmode/statespace calls these, where `system` stands for
// the eight arrays of system.h:
//
//   statespace.logpdf(system, y)    -> the log density
//   statespace.per_step(system, y)  -> its term for each step
//   statespace.filter(system, y)    -> the state given y so far, and y given the steps before
//   statespace.smooth(system, y)    -> the state given all of y
//   statespace.simulate(system, state_noise, observation_noise)       -> states and y
//   statespace.draw_states(system, y, state_noise, observation_noise) -> states, given y
//   statespace.stationary(transition, transition_cov, state_intercept) -> a mean and a covariance
#pragma once

namespace dualmode::statespace {

void add_kernels();

}  // namespace dualmode::statespace
