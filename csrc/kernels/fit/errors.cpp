#include "kernels/fit/errors.h"

#include <cmath>

namespace dualmode::fit {
namespace {

// A slope that would move a parameter by less than this many errors doesn't press on its bound.
// With Asimov data at a POI of 0, it is rounding that decides the sign.
constexpr double kLightTouch = 1e-5;

// A variance so many times its value with the others held may come from rounding alone.
constexpr double kSuspect = 1e5;

constexpr int kMostSettlingSteps = 3;

bool is_suspect(const Vector &variances, const Vector &diagonal) {
  for (size_t i = 0; i < variances.size(); ++i)
    if (!(variances[i] * diagonal[i] < kSuspect)) return true;
  return false;
}

// Along a valley that bends, the curvature is as small as the slope across it. So the Hessian is
// taken again where that slope is rounding alone.
void settle_on_floor(Search &search, const Point &minimum, const Mask &pinned) {
  Point point = search.objective.at(minimum.x);
  for (int steps = 0; steps < kMostSettlingSteps; ++steps) {
    if (!search.newton.factor_with_ridge(kWideRidge, pinned)) break;
    Vector x = search.newton.factor.solve(point.gradient);
    for (size_t i = 0; i < x.size(); ++i) x[i] = search.task.clip(i, point.x[i], point.x[i] - x[i]);
    Point next = search.objective.at(std::move(x));
    if (next.cost > point.cost + kNoise) break;
    point = std::move(next);
  }
  search.objective.hessian(point.x, search.newton.hessian);
}

// An open parameter's variance is set by the ridge, so it falls when that grows.
Vector variances_if_open(Newton &newton, const Mask &pinned, double *covariance) {
  for (const double ridge : {10 * kRidge, 1e-10, kWideRidge}) {
    if (!newton.factor_with_ridge(4 * ridge, pinned)) continue;
    const Vector stiffer = newton.factor.variances();
    if (!newton.factor_with_ridge(ridge, pinned)) continue;
    Vector variances = newton.factor.variances(covariance);
    bool is_any_open = false;
    for (size_t i = 0; i < variances.size(); ++i) {
      if (variances[i] <= 1.5 * stiffer[i]) continue;
      variances[i] = kInfinity;
      is_any_open = true;
    }
    if (is_any_open || !newton.factor_with_ridge(0, pinned)) return variances;
    return newton.factor.variances(covariance);
  }
  return {};
}

Vector find_variances(Search &search, const Point &minimum, const Mask &pinned,
                      double *covariance) {
  Newton &newton = search.newton;
  const bool is_factored = newton.is_undamped && newton.factor.pinned() == pinned;
  if (is_factored || newton.factor_with_ridge(0, pinned)) {
    Vector variances = newton.factor.variances(covariance);
    if (!is_suspect(variances, newton.hessian.diagonal())) return variances;
  }
  settle_on_floor(search, minimum, pinned);
  return variances_if_open(newton, pinned, covariance);
}

}  // namespace

Vector find_errors(Search &search, const Point &minimum, double *covariance) {
  const Task &task = search.task;
  const Mask stuck = search.newton.stuck(minimum);
  const Vector diagonal = search.newton.hessian.diagonal();

  // On a kink, one side's curvature gives a cautious error, if it gives one at all.
  Mask pressed = stuck;
  for (size_t i = 0; i < task.size; ++i) {
    const double slope = minimum.gradient[i];
    const bool touches = slope * slope < kLightTouch * kLightTouch * diagonal[i];
    const bool is_inside = task.box[i].lower < 0 && task.box[i].upper > 0;
    if (touches || (is_inside && task.is_on_kink(i, minimum.x[i]))) pressed[i] = task.is_held(i);
  }
  Vector errors = find_variances(search, minimum, pressed, covariance);
  if (errors.empty() && pressed != stuck)
    errors = find_variances(search, minimum, stuck, covariance);

  for (size_t i = 0; i < errors.size(); ++i) {
    const bool is_flat = stuck[i] && !task.is_held(i) && !minimum.gradient[i] && !diagonal[i];
    errors[i] = is_flat ? kInfinity : std::sqrt(errors[i]);
    for (size_t j = 0; covariance && errors[i] == kInfinity && j < task.size; ++j)
      covariance[i * task.size + j] = covariance[j * task.size + i] = 0;
  }
  return errors;
}

}  // namespace dualmode::fit
