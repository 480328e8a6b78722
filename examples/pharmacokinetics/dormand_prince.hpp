// An adaptive Runge-Kutta solver, Dormand and Prince's 5(4), for any scalar type.
#pragma once

#include <array>
#include <dualmode/kernel.hpp>

// Integrates y' = slope(y) from time 0, and calls observe(i, y) at each of the times.
//
// Steps are chosen from values alone. So the derivatives are those of a solver with these steps
// fixed, and converge with the tolerance as the solution does.
template <class T, size_t n>
void integrate(const auto &slope, std::array<T, n> y, dm::In<double> times, double tolerance,
               const auto &observe) {
  static constexpr double weights[6][6] = {
      {1. / 5},
      {3. / 40, 9. / 40},
      {44. / 45, -56. / 15, 32. / 9},
      {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
      {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
      {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84}};
  static constexpr double error_weights[7] = {71. / 57600,      0,         -71. / 16695, 71. / 1920,
                                              -17253. / 339200, 22. / 525, -1. / 40};

  std::array<T, n> slopes[7] = {slope(y)}, next;
  double now = 0, proposed = 0.01;
  int attempts = 0;
  for (int64_t i = 0; i < times.size(); ++i) {
    if (!(times[i] >= now)) dm::fail("the times must start from 0 or later, and be in order");
    while (now < times[i]) {
      if (++attempts > 2000) dm::reject();  // too stiff, or it blew up: a sampler moves on
      const bool is_last = proposed >= times[i] - now;
      const double step = is_last ? times[i] - now : proposed;
#pragma GCC unroll 6
      for (int stage = 0; stage < 6; ++stage) {
        for (size_t j = 0; j < n; ++j) {
          T sum = y[j];
          for (int k = 0; k <= stage; ++k) sum += step * weights[stage][k] * slopes[k][j];
          next[j] = sum;
        }
        slopes[stage + 1] = slope(next);
      }

      double squared_error = 0;  // in tolerances, which are both relative and absolute
      for (size_t j = 0; j < n; ++j) {
        double error = 0;
        for (int k = 0; k < 7; ++k) error += step * error_weights[k] * value_of(slopes[k][j]);
        error /= tolerance * (1 + max(fabs(value_of(y[j])), fabs(value_of(next[j]))));
        squared_error += error * error / n;
      }
      const bool is_accepted = squared_error <= 1;
      if (is_accepted) {
        now = is_last ? times[i] : now + step;
        y = next;
        slopes[0] = slopes[6];
      }
      if (!(is_accepted && is_last))  // a step that was cut short says little about the next
        proposed = step * fmin(10, fmax(0.2, 0.9 * pow(squared_error, -0.1)));
    }
    observe(i, y);
  }
}
