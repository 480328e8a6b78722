// The kernels of derived.py, each by its value alone.
#include "../examples/pharmacokinetics/dormand_prince.hpp"

// `p` is four rates, and the first numbers of prey and of predators.
template <class T>
void lotka_volterra(dm::In<T> p, dm::In<double> times, double tolerance, dm::Out<T> seen) {
  using State = std::array<T, 2>;
  const auto slope = [&](const State &y) {
    return State{y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])};
  };
  const auto observe = [&](int64_t i, const State &y) { seen(i, 0) = y[0], seen(i, 1) = y[1]; };
  integrate(slope, State{p[4], p[5]}, times, tolerance, observe);
}

// The latent log-variances of a series of returns, which follow an autoregression.
template <class T>
void volatility(dm::In<T> h, dm::In<double> returns, T &logp) {
  for (int64_t t = 1; t < h.size(); ++t) {
    const T shock = (h[t] - 0.95 * h[t - 1]) / 0.2;
    logp -= (shock * shock + h[t] + returns[t] * returns[t] * exp(-h[t])) / 2;
  }
}

// A nonlinear recursion with an input at each step.
template <class T>
void recursion(dm::In<T> drive, dm::In<double> seen, T &logp) {
  T state = 0;
  for (int64_t t = 0; t < drive.size(); ++t) {
    state = tanh(0.8 * state + drive[t]);
    logp -= pow(state - seen[t], 2);
  }
}

// Only sums and products, beside which a tape looks its worst.
template <class T>
void rosenbrock(dm::In<T> x, dm::In<double> centres, T &cost) {
  for (int64_t i = 1; i < x.size(); ++i)
    cost += 100 * pow(x[i] - x[i - 1] * x[i - 1], 2) + pow(centres[i] - x[i - 1], 2);
}
