#include <dualmode/kernel.hpp>

// The log-likelihood of a hidden Markov model. All its arguments are log-probabilities.
template <class T>
void forward(dm::In<T> initial, dm::In<T> transition, dm::In<T> emission, T &logp) {
  const int64_t states = initial.size();
  dm::Array<T> belief = initial, joint = initial, paths(states);
  for (int64_t t = 0; t < emission.shape(0); ++t) {
    for (int64_t i = 0; i < states; ++i) joint[i] = belief[i] + emission(t, i);
    for (int64_t j = 0; j < states; ++j) {
      for (int64_t i = 0; i < states; ++i) paths[i] = joint[i] + transition(i, j);
      belief[j] = logsumexp(paths);
    }
  }
  logp = logsumexp(joint);
}
DM_KERNEL(forward, "(k),(k,k),(t,k)->()", .density = true);
