#include "kernels/fit/walls.h"

#include <algorithm>
#include <cmath>

namespace dualmode::fit {
namespace {

constexpr double kFewEvents = 0.05;  // Asimov data can have fewer, and log(rate) is then a wall too
constexpr int kMostRounds = 24;

// A wall gets so many times stiffer if a round leaves more than this share of its gap.
constexpr double kStiffening = 30, kSlowClosing = 1e-3;

// In units of a rate's usual size.
constexpr double kMargin = 1e-9;  // a fit ends this far from a wall, where rounding can't cross it
constexpr double kSoft = 10, kStiff = 1e7;

}  // namespace

Walls::Walls(const Task &task, Objective &objective, Newton &newton)
    : objective_(objective), newton_(newton), count_(objective.n_walls()), usual_(count_) {
  if (objective.give.empty()) return;
  objective.at(task.row(kSpares, 0));  // a start may be on a wall itself
  for (size_t term = 0; term < count_; ++term)
    usual_[term] = std::isnormal(rate(term) * rate(term)) ? std::abs(rate(term)) : 1;
}

// The term's -rate, whose slope is 1, can then press it in by a tenth of its size at most.
double Walls::softest(size_t term) const {
  return kSoft / (usual_[term] * std::min(usual_[term], 1.0));
}

void Walls::set_stiffness(size_t term, double value) {
  shift(term) = value ? shift(term) * stiffness(term) / value : 0;
  stiffness(term) = value;
}

Point Walls::relax(Vector x) {
  std::ranges::fill(objective_.give, 0.0);
  Point point = objective_.at(std::move(x));
  bool has_changed = false;
  for (size_t term = 0; term < count_; ++term) {
    if (events(term) >= kFewEvents && rate(term) > 0) continue;
    stiffness(term) = softest(term);
    has_changed |= events(term) > 0 || rate(term) < 0;
  }
  return has_changed ? objective_.at(std::move(point.x)) : point;
}

bool Walls::settle(Point &point) {
  Vector last_gaps(count_);
  for (int round = 0; round < kMostRounds; ++round) {
    if (std::all_of(objective_.give.begin(), objective_.give.end(), std::logical_not{}))
      return true;
    objective_.at(point.x);
    bool is_settled = true;
    Vector gaps(count_);
    for (size_t term = 0; term < count_; ++term) {
      if (!stiffness(term)) continue;
      const double margin = kMargin * usual_[term];
      const bool is_possible = events(term) ? rate(term) > 0 : rate(term) >= 0;
      if (is_possible && !shift(term) && slack(term) == rate(term)) continue;
      gaps[term] = slack(term) - rate(term) + (slack(term) < 4 * margin ? margin : 0);
      const double worth = stiffness(term) * (shift(term) + std::abs(gaps[term])) * gaps[term];
      is_settled &= is_possible && std::abs(worth) < kNoise / 10 && events(term) < kFewEvents;
    }
    if (is_settled) return true;

    // Each round leaves a share 1 / (1 + k variance) of the gap.
    for (size_t term = 0; term < count_; ++term) {
      if (!gaps[term]) continue;
      shift(term) = std::max(0.0, shift(term) + gaps[term]);
      const bool is_clear =
          events(term) && rate(term) > 0 && events(term) >= std::min(kFewEvents, 0.1 * rate(term));
      if (is_clear)
        set_stiffness(term, 0);
      else if (std::abs(gaps[term]) >
               std::max(kSlowClosing * last_gaps[term], kMargin * usual_[term] / 2))
        set_stiffness(term, kStiffening * stiffness(term));
      last_gaps[term] = std::abs(gaps[term]);
    }
    point = objective_.at(std::move(point.x));
    if (!newton_.descend(point)) return false;
  }
  return false;
}

double Walls::exact_cost(const Vector &x) {
  const Vector kept = objective_.give;
  std::ranges::fill(objective_.give, 0.0);
  const double cost = objective_.at(x).cost;
  std::ranges::copy(kept, objective_.give.begin());
  return cost;
}

bool Walls::stiffen(const Vector &x) {
  if (count_) objective_.at(x);
  bool is_in_play = false;
  for (size_t term = 0; term < count_; ++term) {
    if (!stiffness(term)) continue;
    const bool presses = shift(term) > 0;
    const double stiff = std::max(stiffness(term), kStiff / kSoft * softest(term));
    const bool is_steeper = !events(term) || events(term) > stiff * rate(term) * rate(term);
    is_in_play |= presses || events(term);
    set_stiffness(term, presses && is_steeper ? stiff : 0);
    if (stiffness(term) && !events(term)) shift(term) += rate(term);  // the margin is no gap
  }
  return is_in_play;
}

bool Walls::soften() {
  bool is_in_play = false;
  for (size_t term = 0; term < count_; ++term) {
    if (stiffness(term) <= softest(term)) continue;
    is_in_play |= shift(term) > 0;
    set_stiffness(term, softest(term));
  }
  return is_in_play;
}

}  // namespace dualmode::fit
