#include "kernels/fit/search.h"

#include <algorithm>
#include <cmath>

#include "kernels/fit/scouting.h"

namespace dualmode::fit {
namespace {

constexpr int kMostImprovements = 50;
constexpr double kNearlyBack = 0.3;  // of the way from the known minimum to a lead

bool is_better(const Minimum &found, const Minimum &best) {
  if (found.converged != best.converged) return found.converged;
  return found.cost < best.cost - kNoise || best.point.x.empty();
}

}  // namespace

Search::Search(const Task &task, Registered &density)
    : task(task),
      layout(task),
      objective(task, density, layout),
      newton(task, objective, layout),
      walls(task, objective, newton) {}

Minimum Search::run() {
  Minimum best;
  auto keep_better = [&](Minimum found) {
    if (is_better(found, best)) best = std::move(found);
  };
  for (int64_t k = 0; k < task.rows(kStarts); ++k)
    keep_better(from(walls.relax(task.row(kStarts, k))));

  // The first spare that is possible stands in for starts that led nowhere.
  for (int64_t k = 0; k < task.rows(kSpares) && !best.converged; ++k) {
    if (task.row(kSpares, k) == task.row(kStarts, 0)) continue;
    Point spare = walls.relax(task.row(kSpares, k));
    if (spare.cost == kInfinity) continue;
    keep_better(from(std::move(spare)));
    break;
  }

  const bool has_suspects = std::ranges::any_of(task.traits, &Traits::suspicion);
  for (int round = 0; round < kMostImprovements && has_suspects && best.converged; ++round)
    if (!improve(best)) break;
  return_to(best);
  return best;
}

Minimum Search::from(Point start) {
  const bool converged = newton.descend(start);
  return finish(std::move(start), converged);
}

Minimum Search::finish(Point point, bool converged) {
  converged = converged && walls.settle(point);
  factored_at_ = converged ? point.x : Vector{};
  const double cost = objective.give.empty() ? point.cost : walls.exact_cost(point.x);
  return {std::move(point), cost, converged && cost < kInfinity, objective.give};
}

void Search::return_to(const Minimum &minimum) {
  std::ranges::copy(minimum.give, objective.give.begin());
}

// Softened walls that keep their multipliers cost no more than the true ones, up to a constant. So
// a minimum that is no lower under those needn't be settled.
bool Search::improve(Minimum &best) {
  return_to(best);
  Point centre = best.point;
  if (walls.soften() || factored_at_ != centre.x) {
    factored_at_.clear();
    centre = objective.at(centre.x);
    if (!newton.descend(centre)) return false;
  }
  const Vector soft = objective.give;
  for (auto &[lead, i] : scout(task, objective, newton, centre)) {
    std::ranges::copy(soft, objective.give.begin());
    factored_at_.clear();
    const double near = kNearlyBack * std::abs(lead.x[i] - centre.x[i]);
    auto is_back = [&](const Point &point) {
      return std::abs(point.x[i] - centre.x[i]) < near && point.cost > centre.cost - kNoise;
    };
    if (!newton.descend(lead, is_back) || lead.cost > centre.cost - kNoise) continue;
    if (Minimum found = finish(std::move(lead), true); is_better(found, best)) {
      best = std::move(found);
      return true;
    }
  }
  return false;
}

void Search::measure_curvature(Minimum &minimum) {
  const bool is_rounded = objective.rounding();
  objective.round_corners(0);
  if (!walls.stiffen(minimum.point.x) && !is_rounded && factored_at_ == minimum.point.x) return;
  objective.hessian(minimum.point.x, newton.hessian);
  newton.is_undamped = false;
}

}  // namespace dualmode::fit
