// A model's arrays. With x the state and y the observation at step t,
//
//   x₀ ~ N(a, P)        y = Z x + d + N(0, H)        the next x = T x + c + N(0, Q)
#pragma once

#include <cstdint>

namespace dualmode::statespace {

// A matrix for each step, or one for all of them. It is null for a derivative that nobody wants.
template <class E>
struct Timed {
  E *data;
  int64_t count, size;  // of the matrices, and of each

  [[gnu::always_inline]] bool varies() const { return count > 1; }
  // The last step has no transition of its own. It takes the one before, and the result is unused.
  [[gnu::always_inline]] E *at(int64_t step) const {
    return data + (step < count ? step : count - 1) * size;
  }
};

// E is const for the model itself, and not for the derivatives by it.
template <class E>
struct System {
  Timed<E> transition, transition_cov, state_intercept;          // T, Q, c
  Timed<E> observation, observation_cov, observation_intercept;  // Z, H, d
  E *initial_mean, *initial_cov, *y;                             // y is NaN where it is missing
  int n_states, n_observed;
  int64_t steps;
};

}  // namespace dualmode::statespace
