// Predictions and draws. These kernels state only their values, and kernel.hpp derives the rest.
#include "kernels/gp/inputs.h"
#include "kernels/gp/recursion.h"
#include "kernels/gp/transitions.h"
#include "kernels/linear/sweeps.h"

namespace dualmode::gp::DM_BUILD {
namespace {

// The transition over any gap.
template <class T>
class Steps {
 public:
  Steps(const Term &term, dm::In<T> parameters)
      : transitions_(term, parameters.data()), slots_(term.n_slots) {}

  const T *over(const T &gap) const {
    transitions_.compute(&gap, 1, slots_.data());
    return slots_.data();
  }

 private:
  Transitions<T, 1> transitions_;
  dm::Array<T> slots_;
};

// At a new time, the earlier points give the process the mean h·f and the variance h·u. Later ones
// add w·r and take away wᵀ N w, where w is u carried forward to them. The rounding of that product
// grows as the square of w, so w is first carried through a few points, which shrink it.
template <class T>
class Prediction {
 public:
  // The points are in order of time.
  Prediction(const Term &term, dm::In<T> parameters, dm::In<T> t, dm::In<T> y, dm::In<T> diag)
      : term_(term),
        t_(t),
        steps_(term, parameters),
        filter_(term, [&](int i) { return parameters[i]; }) {
    const int64_t diag_step = step_of(diag, t.size());
    for (int64_t i = 0; i < t.size(); ++i) {
      const T variance = filter_.advance(step_to(i)) + diag[i * diag_step];
      if (!(variance > kRounding * term.variance(parameters.data()))) dm::reject();
      const T residual = y[i] - filter_.observed(filter_.mean);
      precisions_[i] = 1 / variance;
      weighted_[i] = residual * precisions_[i];
      filter_.observe(residual, precisions_[i]);
      Stack<T>::at(gains_.row(i).data()).push(filter_.gain);
      Stack<T>::at(states_.row(i + 1).data()).push(filter_.mean, filter_.explained);
    }
  }

  // Each call must be for a time no later than the one before.
  void at(const T &time, T &mean, T &variance) {
    const int64_t next = std::upper_bound(t_.begin(), t_.end(), time) - t_.begin();
    const int64_t last = std::min<int64_t>(next + term_.n_states, t_.size()) - 1;
    Stack<T>::at(states_.row(next).end()).pop(filter_.mean, filter_.explained);
    variance = filter_.advance(steps_.over(next ? time - t_[next - 1] : T(0.0)));
    mean = filter_.observed(filter_.mean);
    auto &carried = filter_.covariance;
    for (int64_t i = next; i <= last; ++i) {
      move<false>(filter_.layout, i == next ? steps_.over(t_[i] - time) : step_to(i), carried,
                  filter_.gain);
      const T shared = filter_.observed(carried);
      mean += shared * weighted_[i];
      variance -= shared * shared * precisions_[i];
      carried.add(-shared, gain_at(i));
    }
    for (; unsmoothed_ > last + 1; --unsmoothed_) {
      const int64_t i = unsmoothed_ - 1;
      smoother_.absorb(smoother_.solve(gain_at(i), weighted_[i], precisions_[i]));
      smoother_.retreat(step_to(i));
    }
    const auto later = smoother_.solve(carried, 0, 0);
    mean -= later.residual;
    variance = max(variance - later.precision, 0.0);
  }

 private:
  const T *step_to(int64_t i) const { return steps_.over(t_[i] - t_[i - (i > 0)]); }

  const auto &gain_at(int64_t i) {
    Stack<T>::at(gains_.row(i).end()).pop(filter_.gain);
    return filter_.gain;
  }

  const Term &term_;
  const dm::In<T> t_;
  const Steps<T> steps_;
  Filter<T, AnyBlocks> filter_;
  Smoother<T, AnyBlocks> smoother_{filter_.layout};
  int64_t unsmoothed_ = t_.size();  // how many points the smoother has yet to pass
  dm::Array<T> precisions_{t_.size()}, weighted_{t_.size()}, gains_{t_.size(), term_.n_states};
  // Row i is the filter's state after i points.
  dm::Array<T> states_{t_.size() + 1, term_.n_states * (term_.n_states + 1)};
};

template <class T>
void predict(const Term &term, dm::In<T> parameters, dm::In<T> t, dm::In<T> y, dm::In<T> diag,
             dm::In<T> t_new, dm::Out<T> mean, dm::Out<T> variance) {
  step_of(diag, t.size());  // refuses a wrong length before `gathered` reads it
  const dm::Array<int64_t> order = order_of(t), new_order = order_of(t_new);
  const dm::Array<T> times = gathered(t, order);
  Prediction<T> prediction(term, parameters, times, gathered(y, order), gathered(diag, order));
  for (int64_t i = t_new.size() - 1; i >= 0; --i)
    prediction.at(t_new[new_order[i]], mean[new_order[i]], variance[new_order[i]]);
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
  const Steps<T> steps(term, parameters);
  Filter<T, AnyBlocks> filter(term, [&](int i) { return parameters[i]; });
  for (int64_t i = 0; i < t.size(); ++i) {
    const int64_t point = order[i];
    const T variance =
        filter.advance(steps.over(times[i] - times[i - (i > 0)])) + diag[point * diag_step];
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
