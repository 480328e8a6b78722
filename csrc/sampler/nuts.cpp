#include "sampler/nuts.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace dualmode::sampler {
namespace {

constexpr double kDivergence = 1000;  // of the energy, over the whole orbit
constexpr double kTolerance = 2;      // of the energy, over one step
constexpr int kMostHalvings = 10;
// A step that lands where the density is 0 has met a wall, which no halving cures, or a barrier
// such as log(rate), which enough do. Only before a barrier does the log density fall steeply.
constexpr int kMostHalvingsAtWall = 6, kMostHalvingsAtBarrier = 18;
constexpr double kSteepFall = 0.02;
constexpr int kMostSearchSteps = 60;
constexpr int kGreatestDepth = 30;

bool is_finite(const Vector &x) {
  return std::all_of(x.begin(), x.end(), [](double each) { return std::isfinite(each); });
}

// The compiler may not reorder a sum, so these are vectorised by hand.
typedef double Pair __attribute__((vector_size(16)));

Pair pair(const Vector &x, size_t i) { return Pair{x[i], x[i + 1]}; }

double kinetic_energy(const Vector &momentum) {
  Pair sum{};
  size_t i = 0;
  for (; i + 2 <= momentum.size(); i += 2) sum += pair(momentum, i) * pair(momentum, i);
  for (; i < momentum.size(); ++i) sum[0] += momentum[i] * momentum[i];
  return (sum[0] + sum[1]) / 2;
}

// Whether a stretch with these end momenta, and the total momentum x + y, has yet to turn.
bool goes_on(const Vector &first, const Vector &last, const Vector &x, const Vector &y) {
  Pair a{}, b{};
  size_t i = 0;
  for (; i + 2 <= x.size(); i += 2) {
    const Pair total = pair(x, i) + pair(y, i);
    a += pair(first, i) * total;
    b += pair(last, i) * total;
  }
  for (; i < x.size(); ++i) {
    a[0] += first[i] * (x[i] + y[i]);
    b[0] += last[i] * (x[i] + y[i]);
  }
  return a[0] + a[1] > 0 && b[0] + b[1] > 0;
}

}  // namespace

Chain::Chain(Point start, uint64_t seed, int max_depth, double step_size)
    : random_(seed),
      current_(std::move(start)),
      scale_(current_.position.size(), 1.0),
      step_size_(step_size),
      spares_(std::clamp(max_depth, 1, kGreatestDepth)) {
  if (!std::isfinite(current_.lp) || !is_finite(current_.position) || !is_finite(current_.gradient))
    throw std::invalid_argument(
        "the log density or its gradient is not finite where a chain starts; give another init");
}

void Chain::add_jump(Jump jump) {
  const size_t n = scale_.size();
  for (const AffineMap *map : {&jump.there, &jump.back})
    if (map->from.size() != n || map->to.size() != n ||
        (!map->matrix.empty() && map->matrix.size() != n * n))
      throw std::invalid_argument("the jump has the wrong shape");
  jumps_.push_back(std::move(jump));
}

Routine<> Chain::adapt(Adaptation adaptation) {
  if (adaptation.scale.size() != scale_.size())
    throw std::invalid_argument("the scale has the wrong length");
  scale_ = std::move(adaptation.scale);
  co_await search_step_size();
  adapt_left_ = adaptation.steps;
  adapted_ = 0;
  target_ = adaptation.target_accept;
  anchor_ = std::log(10 * step_size_);
  mean_error_ = mean_log_size_ = 0;
}

// Puts `edge` at the current point, with a fresh momentum.
void Chain::launch(Edge &edge) {
  static_cast<Point &>(edge) = current_;
  edge.momentum.resize(scale_.size());
  for (double &p : edge.momentum) p = normal_(random_);
  edge.energy = kinetic_energy(edge.momentum) - edge.lp;
}

// Covers the time `size` in 2^halvings leapfrog steps. It gives up where the density is 0.
Routine<> Chain::integrate(const Edge &from, double size, int halvings, Edge &to) {
  const size_t n = scale_.size();
  const double part = std::ldexp(size, -halvings);
  to.position.resize(n);
  to.gradient.resize(n);
  to.momentum.resize(n);
  const Edge *last = &from;
  last_fall_ = INFINITY;
  for (int left = 1 << halvings; left && (last == &from || std::isfinite(to.lp)); --left) {
    for (size_t i = 0; i < n; ++i) {
      to.momentum[i] = last->momentum[i] + part / 2 * scale_[i] * last->gradient[i];
      to.position[i] = last->position[i] + part * scale_[i] * to.momentum[i];
    }
    const double before = last->lp;
    co_await evaluate(to);
    if (std::isfinite(to.lp)) last_fall_ = before - to.lp;
    for (size_t i = 0; i < n; ++i) to.momentum[i] += part / 2 * scale_[i] * to.gradient[i];
    statistics_.n_steps += 1;
    last = &to;
  }
  to.energy = kinetic_energy(to.momentum) - to.lp;
  if (!std::isfinite(to.energy)) to.energy = INFINITY;
}

// Whether the step that was last integrated, from `from` to `to`, should be halved once more.
bool Chain::needs_halving(const Edge &from, const Edge &to, int halvings) const {
  if (std::isfinite(to.energy))
    return std::abs(to.energy - from.energy) >= kTolerance && halvings < kMostHalvings;
  return halvings <
         (std::abs(last_fall_) > kSteepFall ? kMostHalvingsAtBarrier : kMostHalvingsAtWall);
}

// Whether the step back from `end` would be halved as often, so that it is the same orbit from
// either side.
Routine<bool> Chain::would_retrace(const Edge &end, double size, int halvings) {
  for (int fewer = halvings - 1; fewer >= 0; --fewer) {
    co_await integrate(end, -size, fewer, trial_);
    if (!needs_halving(end, trial_, fewer)) co_return false;
  }
  co_return true;
}

// One step of the orbit, halved until it keeps the energy.
Routine<Outcome> Chain::leap(Edge &edge, double size, Tree &leaf) {
  co_await integrate(edge, size, 0, trial_);
  // The step size adapts to whole steps, since halved ones would pass at any size.
  statistics_.acceptance_rate += std::exp(std::min(0.0, start_energy_ - trial_.energy));
  ++leaves_;

  int halvings = 0;
  while (needs_halving(edge, trial_, halvings)) {
    ++halvings;
    co_await integrate(edge, size, halvings, trial_);
  }
  std::swap(edge, trial_);
  if (edge.energy - start_energy_ > kDivergence) co_return Outcome::diverged;
  if (halvings) {
    const bool is_reversible = co_await would_retrace(edge, size, halvings);
    if (!is_reversible) co_return Outcome::irreversible;
  }

  leaf.energy = edge.energy;
  leaf.log_weight = start_energy_ - edge.energy;
  leaf.first = leaf.last = leaf.total = edge.momentum;
  leaf.chosen = edge;
  co_return Outcome::open;
}

// Takes 2^depth steps from `edge`, unless they diverge or a part of them turns.
Routine<Outcome> Chain::grow(int depth, Edge &edge, double size, Tree &tree) {
  return depth ? grow_halves(depth, edge, size, tree) : leap(edge, size, tree);
}

Routine<Outcome> Chain::grow_halves(int depth, Edge &edge, double size, Tree &tree) {
  Tree &later = spares_[depth - 1];
  Outcome outcome = co_await grow(depth - 1, edge, size, tree);
  if (outcome == Outcome::open) outcome = co_await grow(depth - 1, edge, size, later);
  co_return outcome == Outcome::open ? join(tree, later, depth, /*favour_later=*/false) : outcome;
}

// Appends `later` to `tree`, which then has 2^depth steps, and draws between them.
Outcome Chain::join(Tree &tree, Tree &later, int depth, bool favour_later) {
  const double gap = later.log_weight - tree.log_weight;
  const double both =
      std::max(tree.log_weight, later.log_weight) + std::log1p(std::exp(-std::abs(gap)));
  if (uniform_(random_) < std::exp(favour_later ? gap : later.log_weight - both)) {
    std::swap(tree.chosen, later.chosen);
    tree.energy = later.energy;
  }
  tree.log_weight = both;

  const bool too_short = std::ldexp(step_size_, depth) < shortest_orbit_;
  // Each half with one step of the other counts too: in a nearly normal density, where all
  // directions have one period, the whole can otherwise step over its turn.
  const bool open = too_short || (goes_on(tree.first, later.last, tree.total, later.total) &&
                                  goes_on(tree.first, later.first, tree.total, later.first) &&
                                  goes_on(tree.last, later.last, tree.last, later.total));
  for (size_t i = 0; i < tree.total.size(); ++i) tree.total[i] += later.total[i];
  std::swap(tree.last, later.last);
  return open ? Outcome::open : Outcome::turned;
}

Routine<> Chain::try_jump(const AffineMap &map) {
  const size_t n = scale_.size();
  trial_.position = map.to;
  trial_.gradient.resize(n);
  for (size_t i = 0; i < n; ++i) {
    if (map.matrix.empty()) {
      trial_.position[i] += current_.position[i] - map.from[i];
      continue;
    }
    for (size_t j = 0; j < n; ++j)
      trial_.position[i] += map.matrix[i * n + j] * (current_.position[j] - map.from[j]);
  }
  co_await evaluate(trial_);
  statistics_.n_steps += 1;
  const double odds = std::exp(trial_.lp - current_.lp + map.log_determinant);
  if (uniform_(random_) < odds && std::isfinite(trial_.lp) && is_finite(trial_.gradient))
    current_ = trial_;
}

Routine<Statistics> Chain::step() {
  statistics_ = {.step_size = step_size_};
  leaves_ = 0;
  for (const Jump &jump : jumps_) {
    const AffineMap &map = random_() & 1 ? jump.there : jump.back;
    co_await try_jump(map);
  }

  Edge &start = edges_[0];
  launch(start);
  edges_[1] = start;
  whole_.first = whole_.last = whole_.total = start.momentum;
  whole_.chosen = current_;
  whole_.energy = start_energy_ = start.energy;
  whole_.log_weight = 0;

  bool forward = true;  // which edge whole_.last is at
  Outcome outcome = Outcome::open;
  for (int depth = 0; depth < int(spares_.size()) && outcome == Outcome::open; ++depth) {
    if (random_() & 1) {
      std::swap(whole_.first, whole_.last);
      forward = !forward;
    }
    Tree &later = spares_[depth];
    const double size = forward ? step_size_ : -step_size_;
    outcome = co_await grow(depth, edges_[forward], size, later);
    if (outcome == Outcome::open) outcome = join(whole_, later, depth + 1, /*favour_later=*/true);
  }

  statistics_.outcome = int(outcome == Outcome::open ? Outcome::depth_reached : outcome);
  statistics_.diverging = outcome == Outcome::diverged;
  std::swap(current_, whole_.chosen);
  statistics_.energy = whole_.energy;
  statistics_.lp = current_.lp;
  statistics_.acceptance_rate /= leaves_;
  if (adapt_left_ > 0) update_step_size(statistics_.acceptance_rate);
  co_return statistics_;
}

// Whether one step is accepted at least as often as not.
Routine<bool> Chain::passes(const Edge &start, double size) {
  co_await integrate(start, size, 0, trial_);
  co_return std::abs(trial_.energy - start.energy) < std::log(2.0);
}

// Doubles or halves the step size until it is the longest that passes, as in Hoffman and Gelman's
// algorithm 4.
Routine<> Chain::search_step_size() {
  Edge &start = edges_[0];
  launch(start);
  int left = kMostSearchSteps;  // for both loops together
  while (left > 0) {
    --left;
    const bool has_room = co_await passes(start, 2 * step_size_);
    if (!has_room) break;
    step_size_ *= 2;
  }
  while (left > 0) {
    --left;
    const bool is_short_enough = co_await passes(start, step_size_);
    if (is_short_enough) break;
    step_size_ /= 2;
  }
}

// Dual averaging, with the constants of Hoffman and Gelman's algorithm 6.
void Chain::update_step_size(double acceptance) {
  constexpr double t0 = 10, gamma = 0.05, kappa = 0.75;
  ++adapted_;
  --adapt_left_;
  const double t = adapted_;
  mean_error_ += (target_ - acceptance - mean_error_) / (t + t0);
  const double log_size = std::clamp(anchor_ - std::sqrt(t) / gamma * mean_error_, -100.0, 100.0);
  mean_log_size_ += std::pow(t, -kappa) * (log_size - mean_log_size_);
  step_size_ = std::exp(adapt_left_ > 0 ? log_size : mean_log_size_);  // it ends on the average
}

}  // namespace dualmode::sampler
