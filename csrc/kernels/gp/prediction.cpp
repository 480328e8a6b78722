// Predictions and draws. These kernels state only their values, and kernel.hpp derives the rest.
#include "kernels/gp/inputs.h"
#include "kernels/gp/recursion.h"
#include "kernels/gp/transitions.h"
#include "kernels/linear/sweeps.h"

namespace dualmode::gp::DM_BUILD {
namespace {

using Layout = AnyBlocks<1>;

// Calls use(i, Φ) for each of the sorted times, with the transition that leads to it.
template <class T, class Use>
void each_time(Transitions<T, 1> &transitions, dm::In<T> t, const Use &use) {
  for (int64_t first = 0; first < t.size(); first += kRun) {
    const int count = std::min<int64_t>(kRun, t.size() - first);
    transitions.compute(t.data(), first, count);
    for (int i = 0; i < count; ++i) use(first + i, transitions[i]);
  }
}

template <class T, class Use>
void each_time_backward(Transitions<T, 1> &transitions, dm::In<T> t, const Use &use) {
  for (int64_t last = t.size(); last > 0; last -= kRun) {
    const int count = std::min<int64_t>(kRun, last);
    transitions.compute(t.data(), last - count, count);
    for (int i = count - 1; i >= 0; --i) use(last - count + i, transitions[i]);
  }
}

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

  Transitions<T, 1> transitions(term, parameters.data());
  Filter<T, Layout> filter(term, parameters.data());
  Stack<T> records(times.size() * (term.n_states + 2));
  each_time<T>(transitions, times, [&](int64_t i, const auto &phi) {
    const int64_t point = order[i];
    const T own_variance = filter.advance(phi), own_mean = filter.observed(filter.mean);
    if (point >= n) {
      mean[point - n] = own_mean;
      variance[point - n] = own_variance;
      return records.push(filter.covariance);
    }
    const T total = own_variance + diag[point * diag_step], residual = y[point] - own_mean;
    if (!filter.is_positive(total)) dm::reject();
    const T precision = 1 / total;
    filter.observe(residual, precision);
    records.push(filter.gain);
    records.push_one(precision);
    records.push_one(residual * precision);
  });

  Smoother<T, Layout> smoother(filter.layout);
  each_time_backward<T>(transitions, times, [&](int64_t i, const auto &phi) {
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
    smoother.retreat(phi);
  });
}

// Draws each point given those before. Without noise, these may fix it to within rounding, as they
// do at a repeated time. It then takes its mean, and tells the later ones nothing.
template <class T>
void colour(const Term &term, dm::In<T> parameters, dm::In<T> t, dm::In<T> noise, dm::In<T> diag,
            dm::Out<T> y) {
  constexpr double negligible = 1e-12, surely_negative = -1e-7;
  const int64_t diag_step = step_of(diag, t.size());
  const dm::Array<int64_t> order = order_of(t);
  Transitions<T, 1> transitions(term, parameters.data());
  Filter<T, Layout> filter(term, parameters.data());
  each_time<T>(transitions, gathered(t, order), [&](int64_t i, const auto &phi) {
    const int64_t point = order[i];
    const T variance = filter.advance(phi) + diag[point * diag_step];
    if (!(variance >= surely_negative * filter.total_variance)) dm::reject();
    y[point] = filter.observed(filter.mean);
    if (variance <= negligible * filter.total_variance) return;
    const T residual = dm::sqrt(variance) * noise[point];
    y[point] += residual;
    filter.observe(residual, 1 / variance);
  });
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
