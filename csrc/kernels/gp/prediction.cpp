// Predictions and draws. These kernels state only their values, and kernel.hpp derives the rest.
#include "kernels/gp/inputs.h"
#include "kernels/gp/recursion.h"
#include "kernels/gp/transitions.h"
#include "kernels/linear/sweeps.h"

namespace dualmode::gp::DM_BUILD {
namespace {

// The transition to each of some sorted times, from the one before.
template <class T>
class Steps {
 public:
  Steps(const Term &term, dm::In<T> parameters, dm::In<T> times)
      : transitions_(term, parameters.data()), times_(times), slots_(term.n_slots) {}

  const T *operator[](int64_t i) const {
    const T gap = times_[i] - times_[i - (i > 0)];
    transitions_.compute(&gap, 1, slots_.data());
    return slots_.data();
  }

 private:
  Transitions<T, 1> transitions_;
  dm::In<T> times_;
  dm::Array<T> slots_;
};

// The new times join the series as points that aren't observed. At each, the earlier points give
// the mean h·f and the variance h·u, and the later ones add u·r and take away uᵀ N u.
template <class T>
void predict(const Term &term, dm::In<T> parameters, dm::In<T> t, dm::In<T> y, dm::In<T> diag,
             dm::In<T> t_new, dm::Out<T> mean, dm::Out<T> variance) {
  const int64_t n = t.size(), diag_step = step_of(diag, n);
  const dm::Array<T> all_times(n + t_new.size());
  std::copy(t_new.begin(), t_new.end(), std::copy(t.begin(), t.end(), all_times.begin()));
  const dm::Array<int64_t> order = order_of<T>(all_times);
  const dm::Array<T> times = gathered<T>(all_times, order);

  const Steps<T> steps(term, parameters, times);
  Filter<T, AnyBlocks> filter(term, [&](int i) { return parameters[i]; });
  Stack<T> records(times.size() * (term.n_states + 2));
  for (int64_t i = 0; i < times.size(); ++i) {
    const int64_t point = order[i];
    const T own_variance = filter.advance(steps[i]), own_mean = filter.observed(filter.mean);
    if (point >= n) {
      mean[point - n] = own_mean;
      variance[point - n] = own_variance;
      records.push(filter.covariance);
      continue;
    }
    const T total = own_variance + diag[point * diag_step], residual = y[point] - own_mean;
    if (!(total > kRounding * term.variance(parameters.data()))) dm::reject();
    const T precision = 1 / total;
    filter.observe(residual, precision);
    records.push(filter.gain);
    records.push_one(precision);
    records.push_one(residual * precision);
  }

  Smoother<T, AnyBlocks> smoother{filter.layout};
  for (int64_t i = times.size() - 1; i >= 0; --i) {
    if (const int64_t point = order[i] - n; point >= 0) {
      records.pop(filter.covariance);
      const auto later = smoother.solve(filter.covariance, 0, 0);
      mean[point] -= later.residual;
      variance[point] = max(variance[point] - later.precision, 0.0);
    } else {
      const T weighted = records.pop_one(), precision = records.pop_one();
      records.pop(filter.gain);
      smoother.absorb(smoother.solve(filter.gain, weighted, precision));
    }
    smoother.retreat(steps[i]);
  }
}

// Draws each point given those before. Without noise, these may fix it to within rounding, as they
// do at a repeated time. It then takes its mean, and tells the later ones nothing.
template <class T>
void colour(const Term &term, dm::In<T> parameters, dm::In<T> t, dm::In<T> noise, dm::In<T> diag,
            dm::Out<T> y) {
  const double whole = term.variance(parameters.data());
  const double negligible = 1e-12 * whole, surely_negative = -1e-7 * whole;
  const int64_t diag_step = step_of(diag, t.size());
  const dm::Array<int64_t> order = order_of(t);
  const dm::Array<T> times = gathered(t, order);
  const Steps<T> steps(term, parameters, times);
  Filter<T, AnyBlocks> filter(term, [&](int i) { return parameters[i]; });
  for (int64_t i = 0; i < t.size(); ++i) {
    const int64_t point = order[i];
    const T variance = filter.advance(steps[i]) + diag[point * diag_step];
    if (!(variance >= surely_negative)) dm::reject();
    y[point] = filter.observed(filter.mean);
    if (variance <= negligible) continue;
    const T residual = dm::sqrt(variance) * noise[point];
    y[point] += residual;
    filter.observe(residual, 1 / variance);
  }
}

}  // namespace
}  // namespace dualmode::gp::DM_BUILD

template <class T>
void gp_predict(dm::In<int32_t> kinds, dm::In<T> parameters, dm::In<T> t, dm::In<T> y,
                dm::In<T> diag, dm::In<T> t_new, dm::Out<T> mean, dm::Out<T> variance) {
  using namespace dualmode::gp;
  DM_BUILD::predict(checked_term(kinds, parameters), parameters, t, y, diag, t_new, mean, variance);
}

template <class T>
void gp_colour(dm::In<int32_t> kinds, dm::In<T> parameters, dm::In<T> t, dm::In<T> noise,
               dm::In<T> diag, dm::Out<T> y) {
  using namespace dualmode::gp;
  DM_BUILD::colour(checked_term(kinds, parameters), parameters, t, noise, diag, y);
}

DM_KERNEL(gp_predict, "(k),(p),(n),(n),(d),(m)->(m),(m)");
DM_KERNEL(gp_colour, "(k),(p),(n),(n),(d)->(n)");
