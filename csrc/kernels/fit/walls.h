// Poisson terms whose rate may reach 0, which is then a constraint: the method of multipliers.
//
// A density with walls takes a last primal `give` of shape (2, terms): a shift z and a stiffness k
// for each term. Where k > 0, it replaces n log(rate) by
//
//   the greatest n log(s) - k (s - (rate - z))^2 / 2 over s >= 0,
//
// which is smooth, and finite for every rate. Its aux of shape (3, terms) holds each rate, s and n.
// Once z has been moved so that s = rate, the slope k z is the true one, or the wall's multiplier.
//
// A last column of both is for corners, such as those of floors, on which a minimum can lie. The
// aux has a 1 there if the density has any, and `give` the width over which it is to round them
// off.
#pragma once

#include "kernels/fit/newton.h"

namespace dualmode::fit {

class Walls {
 public:
  Walls(const Task &task, Objective &objective, Newton &newton);

  // Lets the terms give way that have few events, or are impossible at x.
  Point relax(Vector x);

  // From a minimum of the relaxed cost to one of the true cost. False if there is none to reach.
  bool settle(Point &point);

  // The true cost.
  double exact_cost(const Vector &x);

  // At a settled minimum these change the stiffness and keep the multipliers: for the Hessian to be
  // that along the walls, or for them to be easy to move along. False if no wall is in play.
  bool stiffen(const Vector &x);
  bool soften();

 private:
  double &shift(size_t term) { return objective_.give[term]; }
  double &stiffness(size_t term) { return objective_.give[count_ + 1 + term]; }
  double rate(size_t term) const { return objective_.terms[term]; }
  double slack(size_t term) const { return objective_.terms[count_ + 1 + term]; }
  double events(size_t term) const { return objective_.terms[2 * (count_ + 1) + term]; }
  double softest(size_t term) const;
  void set_stiffness(size_t term, double value);

  Objective &objective_;
  Newton &newton_;
  const size_t count_;
  Vector usual_;  // the size of each rate
};

}  // namespace dualmode::fit
