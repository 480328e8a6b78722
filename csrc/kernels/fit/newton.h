// Newton's method in a box, from one start to the nearest minimum.
//
// Each Hessian gives one step, damped in Levenberg and Marquardt's way where it must be. Its factor
// then serves for several quasi-Newton steps, each of which costs little more than a gradient.
#pragma once

#include <functional>

#include "kernels/fit/objective.h"

namespace dualmode::fit {

// In units of the cost.
constexpr double kEnough = 1e-11;  // a minimum is where a full step would gain less than this
constexpr double kNoise = 1e-7;    // less may be rounding, so such a step is taken on trust

// Shares of the Hessian's diagonal that are added to it, so that it factors although the data leave
// a direction open. The larger is for a valley that bends, which curves down beside its floor.
constexpr double kRidge = 1e-14, kWideRidge = 1e-6;

class Newton {
 public:
  Newton(const Task &task, Objective &objective, const Layout &layout)
      : hessian(layout), factor(layout), task_(task), objective_(objective) {}

  using Verdict = std::function<bool(const Point &)>;

  // Moves `point` downhill. True if it ends where no direction curves down and no step gains.
  bool descend(Point &point, const Verdict &gives_up = {});

  using Solve = std::function<Vector(const Vector &)>;

  // At most so many quasi-Newton steps, with `solve` as the first guess at the inverse Hessian.
  // They end early if one would gain less than `enough`.
  void coast(Point &point, const Solve &solve, int steps, double enough,
             const Verdict &gives_up = {});

  // The parameters that stay where they are for now: pressed against a bound or a kink, or flat.
  Mask stuck(const Point &point) const;

  // Factors the Hessian without the pinned parameters, and with this share added to its diagonal.
  bool factor_with_ridge(double ridge, const Mask &pinned);

  // Where `descend` has converged, these belong to its minimum.
  Arrow hessian;
  Factor factor;
  bool is_undamped = false;  // whether `factor` is that of `hessian`, with the least ridge

 private:
  enum class Outcome { moved, converged, failed, given_up };
  Outcome take_steps(Point &point, int most_steps, const Verdict &gives_up);
  bool descend_past_corners(Point &point, const Verdict &gives_up);
  Outcome advance(Point &point);
  void cross_kinks(Point &point);
  Vector damping_weights(const Point &point) const;
  Vector step_within_bounds(const Point &point, Vector step, const Vector &extra, Mask pinned);
  Vector way_down(const Vector &weights);
  double search_line(Point &point, const Vector &step, int most_tries, bool trusting);

  const Task &task_;
  Objective &objective_;
  double damping_ = 0, last_gain_ = kInfinity;
};

}  // namespace dualmode::fit
