// The lowest minimum that can be found from the starts.
#pragma once

#include "kernels/fit/walls.h"

namespace dualmode::fit {

struct Minimum {
  Point point;              // of the relaxed cost
  double cost = kInfinity;  // the true one
  bool converged = false;
  Vector give;
};

class Search {
 public:
  Search(const Task &task, Registered &density);

  // It leaves the walls as they are at the minimum.
  Minimum run();

  // Puts the Hessian at the minimum into `newton`, with the walls stiffened and the corners sharp.
  void measure_curvature(Minimum &minimum);

  const Task &task;
  const Layout layout;
  Objective objective;
  Newton newton;
  Walls walls;

 private:
  Minimum from(Point start);
  Minimum finish(Point point, bool converged);
  void return_to(const Minimum &minimum);
  bool improve(Minimum &best);

  Vector factored_at_;  // the minimum that `newton` belongs to
};

}  // namespace dualmode::fit
