#include "kernels/fit/scouting.h"

#include <algorithm>
#include <cmath>

namespace dualmode::fit {
namespace {

// These were tuned on toys of published workspaces, against a full descent from every trial value.
constexpr double kAcross = 0.8, kAbove = 3, kBelow = 2;  // where the trial values are, in errors
constexpr double kFromBound = 8;  // or in usual values, for a scale that is pressed to its bound
constexpr double kLoose = 0.15;   // a scale with a smaller relative error is as good as linear
constexpr double kPlain = 0.25, kDip = 0.3, kRough = 0.01;  // shares of the expected height
constexpr double kHopeless = 1;                             // a dip that stays above this is none
constexpr int kMostSteps = 20;

// These two belong to a parameter's profile, as a function of a t that runs from 0 at the minimum
// to 1 at the trial value.
struct Sighting {
  double height, slope;  // at 1
};

struct Promise {
  double linear, quadratic;  // the coefficients at 0; the first only on a bound

  double height(double t = 1) const { return (linear + quadratic * t) * t; }
  double slope() const { return linear + 2 * quadratic; }
};

bool is_as_promised(Sighting seen, Promise promise) {
  return std::abs(seen.height - promise.height()) < kPlain * promise.height() &&
         std::abs(seen.slope - promise.slope()) < 2 * kPlain * promise.height();
}

bool has_dip(Sighting seen, Promise promise) {
  const double higher = seen.height - promise.height(), steeper = seen.slope - promise.slope();
  const double cubic = 4 * higher - steeper, quartic = steeper - 3 * higher;
  for (double t = 0.5; t < 1.6; t += 0.05) {
    const double height = promise.height(t) + (cubic + quartic * t) * t * t * t;
    if (height < std::min(kDip * promise.height(t), kHopeless)) return true;
  }
  return seen.slope < 0 && seen.height + seen.slope < kHopeless;
}

class Scout {
 public:
  Scout(const Task &task, Objective &objective, Newton &newton, const Point &centre)
      : task_(task),
        objective_(objective),
        newton_(newton),
        centre_(centre),
        variances_(newton.factor.variances()),
        usual_(task.row(kSpares, 0)) {}

  void try_parameter(size_t i) {
    const double x = centre_.x[i], error = std::sqrt(variances_[i]);
    if (task_.traits[i].suspicion == kAcrossZero) {
      if (error) try_value(i, -std::copysign(std::max(std::abs(x), kAcross * error), x));
    } else if (!error) {
      if (const double slope = centre_.gradient[i])
        try_value(i, x + std::copysign(kFromBound * usual_[i], slope));
    } else if (error > kLoose * std::abs(x)) {
      try_value(i, x + kAbove * error);
      try_value(i, x - kBelow * error);
    }
  }

  std::vector<Lead> leads;

 private:
  void try_value(size_t i, double value) {
    Vector x = centre_.x;
    x[i] = std::clamp(value, task_.box[i].lower, task_.box[i].upper);
    const double distance = x[i] - centre_.x[i], variance = variances_[i];
    if (!distance) return;
    const Promise promise = variance ? Promise{0, distance * distance / variance / 2}
                                     : Promise{centre_.gradient[i] * distance, 0};
    Point trial = objective_.at(std::move(x));
    if (trial.cost < kInfinity && is_as_promised(sight(i, trial), promise)) return;
    follow(i, trial, kRough * promise.height());
    if (trial.cost == kInfinity) return;
    if (trial.cost < centre_.cost || has_dip(sight(i, trial), promise))
      leads.push_back({std::move(trial), i});
  }

  // The profile at a point, if the minimum's Hessian held there.
  Sighting sight(size_t i, const Point &point) {
    const Vector step = newton_.factor.solve(point.gradient);
    const double slope = variances_[i] ? step[i] / variances_[i] : point.gradient[i];
    const double gain = (dot(point.gradient, step) - slope * step[i]) / 2;
    return {point.cost - gain - centre_.cost, slope * (point.x[i] - centre_.x[i])};
  }

  // Moves all parameters but one to about their best. Where that one's effect is mirrored they are
  // near it already, and where it goes on straight, their covariance with it leads there.
  void follow(size_t i, Point &trial, double enough) {
    Vector leverage(task_.size);
    if (variances_[i]) {
      leverage[i] = 1 / variances_[i];
      leverage = newton_.factor.solve(leverage);
      Vector x = trial.x;
      for (size_t j = 0; j < x.size(); ++j)
        if (j != i) x[j] = task_.clip(j, x[j], x[j] + leverage[j] * (trial.x[i] - centre_.x[i]));
      Point straight_on = objective_.at(std::move(x));
      if (straight_on.cost < trial.cost) trial = std::move(straight_on);
    }
    auto solve_others = [&](const Vector &b) {
      Vector step = newton_.factor.solve(b);
      add_multiple(step, -step[i], leverage);
      step[i] = 0;
      return step;
    };
    if (trial.cost < kInfinity) newton_.coast(trial, solve_others, kMostSteps, enough);
  }

  const Task &task_;
  Objective &objective_;
  Newton &newton_;
  const Point &centre_;
  const Vector variances_, usual_;
};

}  // namespace

std::vector<Lead> scout(const Task &task, Objective &objective, Newton &newton,
                        const Point &centre) {
  Scout scout(task, objective, newton, centre);
  for (size_t i = 0; i < task.size; ++i)
    if (task.traits[i].suspicion && !task.is_held(i)) scout.try_parameter(i);
  std::ranges::sort(scout.leads, {}, [](const Lead &lead) { return lead.point.cost; });
  return std::move(scout.leads);
}

}  // namespace dualmode::fit
