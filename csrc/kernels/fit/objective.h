// What a fit minimises: minus the density's log, and minus its priors'.
#pragma once

#include <limits>

#include "kernels/fit/arrow.h"
#include "kernels/fit/inner_call.h"

namespace dualmode::fit {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Point {
  Vector x;
  double cost = kInfinity;  // also where the density is NaN or has no finite slope
  Vector gradient;          // 0 for held parameters, whose slopes needn't be finite
};

class Objective {
 public:
  Objective(const Task &task, Registered &density, const Layout &layout);

  Point at(Vector x);
  void hessian(const Vector &x, Arrow &out);

  // Of a density with walls: its last primal, and its aux at the latest point. See walls.h.
  Vector give, terms;
  size_t n_walls() const { return give.empty() ? 0 : give.size() / 2 - 1; }
  bool has_corners() const { return !terms.empty() && terms[n_walls()]; }
  double rounding() const { return give.empty() ? 0 : give[n_walls()]; }
  void round_corners(double width) {
    if (!give.empty()) give[n_walls()] = width;
  }

 private:
  void prepare_gradient();
  void prepare_hessian();
  InnerCall &saving();
  void from_matrix(Arrow &out) const;
  void from_products(Arrow &out) const;
  double add_priors(const Vector &x, Vector *gradient, Vector *curvature) const;
  dm_array vector_of(Vector &numbers) {
    return {numbers.data(), shape_, nullptr, 0, 1, DM_FLOAT64};
  }

  const Task &task_;
  Registered &density_;
  const Layout &layout_;
  const size_t position_;
  Vector input_;  // x, and then the tail
  int64_t shape_[2];
  std::vector<dm_array> primals_;

  double value_, one_ = 1;
  Vector slope_, directions_, second_;  // the last holds the matrix, or a product per direction
  std::vector<dm_array> residuals_;
  std::deque<Vector> residual_memory_;
  std::optional<InnerCall> fused_, saving_, backward_, dense_, products_;
};

}  // namespace dualmode::fit
