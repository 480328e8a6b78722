#include "kernels/fit/newton.h"

#include <algorithm>
#include <cmath>

namespace dualmode::fit {
namespace {

constexpr int kMostSteps = 400;
constexpr int kMostSolves = 4;  // for one step, as more and more parameters meet their bounds
constexpr int kCoastingSteps = 12, kInverseIterations = 8;
constexpr int kMostTries = 6;  // along one line
constexpr double kSlightDamping = 0.005, kFirstDamping = 0.2, kMostDamping = 1e14;
constexpr double kDampingRise = 4, kDampingFall = 20;  // factors
constexpr double kPoorShare = 0.1;     // a step that is cut below this share was damped too little
constexpr double kLeastGain = 1e-3;    // as a share of what the slope promises
constexpr double kNearlyThere = 1e-3;  // a gain
constexpr int kStepsBeforeRounding = 10;
constexpr double kWidestRounding = 0.1, kFinestRounding = 3e-8, kSharpening = 0.1;  // in events

Vector negated(Vector x) {
  for (double &entry : x) entry = -entry;
  return x;
}

Vector difference(Vector a, const Vector &b) {
  add_multiple(a, -1, b);
  return a;
}

// What L-BFGS remembers of one step.
struct Secant {
  Vector step, change;  // of the point, and of the gradient
  double curvature;     // their product
};

Vector quasi_newton_step(const Newton::Solve &solve, const std::vector<Secant> &history,
                         Vector gradient) {
  Vector weights(history.size());
  for (size_t k = history.size(); k--;) {
    weights[k] = dot(history[k].step, gradient) / history[k].curvature;
    add_multiple(gradient, -weights[k], history[k].change);
  }
  Vector step = solve(gradient);
  for (size_t k = 0; k < history.size(); ++k) {
    const double back = dot(history[k].change, step) / history[k].curvature;
    add_multiple(step, weights[k] - back, history[k].step);
  }
  return negated(std::move(step));
}

}  // namespace

bool Newton::descend(Point &point, const Verdict &gives_up) {
  const bool has_corners = objective_.has_corners();
  const Outcome outcome =
      take_steps(point, has_corners ? kStepsBeforeRounding : kMostSteps, gives_up);
  if (outcome != Outcome::failed || !has_corners) return outcome == Outcome::converged;
  return descend_past_corners(point, gives_up);
}

Newton::Outcome Newton::take_steps(Point &point, int most_steps, const Verdict &gives_up) {
  is_undamped = false;
  damping_ = 0;
  last_gain_ = kInfinity;
  for (int steps = 0; steps < most_steps && point.cost < kInfinity; ++steps) {
    cross_kinks(point);
    objective_.hessian(point.x, hessian);
    if (const Outcome outcome = advance(point); outcome != Outcome::moved) return outcome;
    auto solve = [&](const Vector &b) { return factor.solve(b); };
    coast(point, solve, kCoastingSteps, kEnough / 100, gives_up);
    if (gives_up && gives_up(point)) return Outcome::given_up;
  }
  return Outcome::failed;
}

// Steps zigzag across a corner that holds the minimum. So the corners are rounded off, and then
// sharpened again. The minimum moves in proportion to the rounding, which tells where to start.
bool Newton::descend_past_corners(Point &point, const Verdict &gives_up) {
  Vector before;
  for (double rounding = kWidestRounding; rounding > kFinestRounding; rounding *= kSharpening) {
    objective_.round_corners(rounding);
    Vector predicted = point.x;
    for (size_t i = 0; i < before.size(); ++i)
      predicted[i] = task_.clip(i, point.x[i], point.x[i] + kSharpening * (point.x[i] - before[i]));
    before = rounding < kWidestRounding ? point.x : Vector{};
    point = objective_.at(std::move(point.x));
    if (Point ahead = objective_.at(std::move(predicted)); ahead.cost < point.cost)
      point = std::move(ahead);
    if (take_steps(point, kMostSteps, gives_up) != Outcome::converged) return false;
  }
  return true;
}

// One step on the present Hessian, damped more and more until it gains.
Newton::Outcome Newton::advance(Point &point) {
  const Mask pinned = stuck(point);
  const Vector diagonal = hessian.diagonal(), weights = damping_weights(point);
  double ridge = kRidge;
  bool is_indefinite = false;

  // Where little damping was needed, none is tried first. If that fails it goes on from where it
  // was.
  double damping = damping_ < kSlightDamping || last_gain_ < kNoise ? 0 : damping_;
  auto more_damping = [&]() -> double {
    if (damping) return kDampingRise * damping;
    return damping_ ? damping_ : kFirstDamping;
  };
  Vector extra(task_.size);
  while (damping < kMostDamping) {
    for (size_t i = 0; i < extra.size(); ++i)
      extra[i] = ridge * std::abs(diagonal[i]) + damping * weights[i];
    if (!factor.compute(hessian, extra, pinned)) {
      if (!damping && ridge == kRidge && last_gain_ < kNearlyThere) {
        ridge = kWideRidge;
      } else {
        is_indefinite = true;
        damping = more_damping();
      }
      continue;
    }
    Vector step = negated(factor.solve(point.gradient));
    last_gain_ = -dot(point.gradient, step) / 2;
    if (!damping && last_gain_ < kEnough) {
      search_line(point, step, /*most_tries=*/1, /*trusting=*/true);
      is_undamped = ridge == kRidge;
      return Outcome::converged;
    }
    if (is_indefinite && last_gain_ < kNoise) {  // the floor of a bent valley, or else a saddle
      if (ridge == kRidge) {
        ridge = kWideRidge;
        damping = 0;
        is_indefinite = false;
        continue;
      }
      add_multiple(step, 1 / (1 + damping), way_down(weights));
    }
    step = step_within_bounds(point, std::move(step), extra, pinned);
    const double share = search_line(point, step, kMostTries, /*trusting=*/!is_indefinite);
    if (share != 0) {
      if (share < kPoorShare)
        damping_ = more_damping();
      else
        damping_ = share < 1 ? damping : damping / kDampingFall;
      if (damping_ < kRidge) damping_ = 0;
      return Outcome::moved;
    }
    damping = more_damping();
  }
  return Outcome::failed;
}

void Newton::coast(Point &point, const Solve &solve, int steps, double enough,
                   const Verdict &gives_up) {
  std::vector<Secant> history;
  for (int taken = 0; taken < steps; ++taken) {
    if (gives_up && gives_up(point)) return;
    const Vector step = quasi_newton_step(solve, history, point.gradient);
    if (-dot(point.gradient, step) / 2 < enough) return;
    const Point before = point;
    if (!search_line(point, step, kMostTries, /*trusting=*/true)) return;
    Secant secant{difference(point.x, before.x), difference(point.gradient, before.gradient)};
    for (size_t i = 0; i < step.size(); ++i) {
      const Bounds ends = task_.room(i, point.x[i]);
      const bool has_met_bound = step[i] && (point.x[i] <= ends.lower || point.x[i] >= ends.upper);
      if (has_met_bound) return;  // which calls for another factor
    }
    secant.curvature = dot(secant.step, secant.change);
    if (secant.curvature > 0) history.push_back(std::move(secant));
  }
}

// Takes as much of the step as gains, and returns that share; 0 if none does.
double Newton::search_line(Point &point, const Vector &step, int most_tries, bool trusting) {
  const double slope = dot(point.gradient, step);
  double share = 1;
  for (int tries = 0; tries < most_tries; ++tries) {
    Vector x(step.size());
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = task_.clip(i, point.x[i], point.x[i] + share * step[i]);
    Point trial = objective_.at(std::move(x));
    const double gained = point.cost - trial.cost;
    const double noise = kNoise + 1e-14 * std::abs(point.cost);
    const bool is_within_noise = trusting && std::abs(slope) < noise && gained > -noise;
    if (is_within_noise || gained > std::max(0.0, -kLeastGain * share * slope)) {
      point = std::move(trial);
      return share;
    }
    // The lowest point of the parabola through what is known
    const double best = share * slope / (2 * (gained + share * slope));
    share *= best > 0.5 ? 0.5 : best > 0.25 ? best : 0.25;
  }
  return 0;
}

// Parameters that the step takes past a bound stop there, and the others are solved for again.
Vector Newton::step_within_bounds(const Point &point, Vector step, const Vector &extra,
                                  Mask pinned) {
  const Vector unbounded = step;
  Vector forced(step.size());
  for (int solves = 1; solves < kMostSolves; ++solves) {
    bool has_met_bound = false;
    for (size_t i = 0; i < step.size(); ++i) {
      const double wanted = point.x[i] + step[i], allowed = task_.clip(i, point.x[i], wanted);
      if (pinned[i] || allowed == wanted) continue;
      pinned[i] = true;
      has_met_bound = true;
      forced[i] = (allowed - point.x[i]) * (1 + 1e-12);  // so that rounding can't fall short
    }
    if (!has_met_bound || !factor.compute(hessian, extra, pinned)) break;
    Vector gradient = hessian.times(forced);
    add_multiple(gradient, 1, point.gradient);
    step = difference(forced, factor.solve(gradient));
  }
  return dot(point.gradient, step) < 0 ? step : unbounded;
}

// A damping of 1 halves a parameter's own step, and keeps that of a linear one to its own size.
Vector Newton::damping_weights(const Point &point) const {
  Vector weights = hessian.diagonal();
  for (size_t i = 0; i < weights.size(); ++i) {
    const double reach = std::clamp(task_.box[i].upper - task_.box[i].lower, 1e-6, 1e6);
    const double size = std::max(std::abs(point.x[i]), std::min(reach, 1.0));
    const double by_slope = std::abs(point.gradient[i]) / size;
    const double floor = task_.traits[i].suspicion == kAcrossZero ? 1 : 1 / (reach * reach);
    const bool is_linear = point.gradient[i] && !weights[i];
    weights[i] = is_linear ? by_slope : std::max({std::abs(weights[i]), by_slope, floor});
  }
  return weights;
}

// At a saddle the gradient is no guide, but inverse iteration finds the least curvature.
Vector Newton::way_down(const Vector &weights) {
  Vector direction(weights.size());
  for (size_t i = 0; i < direction.size(); ++i)
    direction[i] = std::cos(i + 1.0) / std::sqrt(weights[i]);
  for (int iteration = 0; iteration < kInverseIterations; ++iteration) {
    for (size_t i = 0; i < direction.size(); ++i) direction[i] *= weights[i];
    direction = factor.solve(direction);
    double length = 0;
    for (size_t i = 0; i < direction.size(); ++i)
      length += weights[i] * direction[i] * direction[i];
    for (double &entry : direction) entry /= std::sqrt(length);
  }
  return direction;
}

// Crosses each kink that the gradient presses against, if the cost goes on falling on its far side.
void Newton::cross_kinks(Point &point) {
  auto presses = [&](size_t i) {
    const double x = point.x[i];
    const bool has_far_side = task_.box[i].lower < 0 && task_.box[i].upper > 0;
    return task_.is_on_kink(i, x) && has_far_side && point.gradient[i] * x >= 0;
  };
  Vector x = point.x;
  for (size_t i = 0; i < x.size(); ++i)
    if (presses(i)) x[i] = -x[i];
  if (x == point.x) return;
  const Point far = objective_.at(x);
  if (far.cost == kInfinity) return;
  for (size_t i = 0; i < x.size(); ++i) {
    if (x[i] == point.x[i] || far.gradient[i] * x[i] >= 0) continue;
    point.x[i] = x[i];
    point.gradient[i] = far.gradient[i];
  }
}

Mask Newton::stuck(const Point &point) const {
  Mask pinned(task_.size);
  Vector inward(task_.size);  // the one way that a parameter on a bound can go
  for (size_t i = 0; i < pinned.size(); ++i) {
    const auto [lower, upper] = task_.room(i, point.x[i]);
    inward[i] = point.x[i] <= lower ? 1 : point.x[i] >= upper ? -1 : 0;
    pinned[i] = task_.is_held(i) || inward[i] * point.gradient[i] > 0;
  }

  // One with no slope and no curvature may still gain together with another. Two factors that are
  // both at 0 don't, if their product only costs.
  const Mask stopped = pinned;
  const Vector diagonal = hessian.diagonal();
  for (size_t i = 0; i < pinned.size(); ++i) {
    if (stopped[i] || diagonal[i] || point.gradient[i]) continue;
    Vector axis(pinned.size());
    axis[i] = 1;
    const Vector row = hessian.times(axis);
    pinned[i] = true;
    for (size_t j = 0; j < row.size(); ++j)
      pinned[i] &= stopped[j] || !row[j] || row[j] * inward[i] * inward[j] > 0;
  }
  return pinned;
}

bool Newton::factor_with_ridge(double ridge, const Mask &pinned) {
  is_undamped = false;
  Vector extra = hessian.diagonal();
  for (double &entry : extra) entry = ridge * std::abs(entry);
  return factor.compute(hessian, extra, pinned);
}

}  // namespace dualmode::fit
