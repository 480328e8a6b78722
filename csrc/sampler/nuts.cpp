#include "sampler/nuts.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace dualmode::sampler {
namespace {

constexpr double kDivergence = 1000;  // of the energy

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

Chain::Chain(Density density, Vector start, uint64_t seed, int max_depth, double step_size)
    : density_(std::move(density)),
      random_(seed),
      current_{start, Vector(start.size())},
      scale_(start.size(), 1.0),
      step_size_(step_size),
      spares_(std::clamp(max_depth, 1, 30)) {
  current_.lp = density_(current_.position, current_.gradient);
}

void Chain::adapt(int64_t steps, double target_accept, Vector scale) {
  if (scale.size() != scale_.size()) throw std::invalid_argument("the scale has the wrong length");
  scale_ = std::move(scale);
  adapt_left_ = steps;
  adapted_ = 0;
  target_ = target_accept;
  anchor_ = std::log(10 * step_size_);
  mean_error_ = mean_log_size_ = 0;
}

Outcome Chain::leap(Edge &edge, double size, Tree &leaf) {
  const size_t n = scale_.size();
  for (size_t i = 0; i < n; ++i) {
    edge.momentum[i] += size / 2 * scale_[i] * edge.gradient[i];
    edge.position[i] += size * scale_[i] * edge.momentum[i];
  }
  edge.lp = density_(edge.position, edge.gradient);
  for (size_t i = 0; i < n; ++i) edge.momentum[i] += size / 2 * scale_[i] * edge.gradient[i];

  leaf.energy = kinetic_energy(edge.momentum) - edge.lp;
  leaf.log_weight = std::isfinite(leaf.energy) ? start_energy_ - leaf.energy : -INFINITY;
  statistics_.n_steps += 1;
  statistics_.acceptance_rate += std::exp(std::min(0.0, leaf.log_weight));
  if (leaf.log_weight < -kDivergence) return Outcome::diverged;
  leaf.first = leaf.last = leaf.total = edge.momentum;
  leaf.chosen = edge;
  return Outcome::open;
}

// Takes 2^depth steps from `edge`, unless they diverge or a part of them turns.
Outcome Chain::grow(int depth, Edge &edge, double size, Tree &tree) {
  if (!depth) return leap(edge, size, tree);
  Tree &later = spares_[depth - 1];
  Outcome outcome = grow(depth - 1, edge, size, tree);
  if (outcome == Outcome::open) outcome = grow(depth - 1, edge, size, later);
  return outcome == Outcome::open ? join(tree, later, false) : outcome;
}

// Appends `later` to `tree`, and draws between them.
Outcome Chain::join(Tree &tree, Tree &later, bool favour_later) {
  const double gap = later.log_weight - tree.log_weight;
  const double both =
      std::max(tree.log_weight, later.log_weight) + std::log1p(std::exp(-std::abs(gap)));
  if (uniform_(random_) < std::exp(favour_later ? gap : later.log_weight - both)) {
    std::swap(tree.chosen, later.chosen);
    tree.energy = later.energy;
  }
  tree.log_weight = both;

  // Each half with one step of the other counts too: in a nearly normal density, where all
  // directions have one period, the whole can otherwise step over its turn.
  const bool open = goes_on(tree.first, later.last, tree.total, later.total) &&
                    goes_on(tree.first, later.first, tree.total, later.first) &&
                    goes_on(tree.last, later.last, tree.last, later.total);
  for (size_t i = 0; i < tree.total.size(); ++i) tree.total[i] += later.total[i];
  std::swap(tree.last, later.last);
  return open ? Outcome::open : Outcome::turned;
}

Statistics Chain::step() {
  Edge &start = edges_[0];
  static_cast<Point &>(start) = current_;
  start.momentum.resize(scale_.size());
  for (double &p : start.momentum) p = normal_(random_);
  edges_[1] = start;
  whole_.first = whole_.last = whole_.total = start.momentum;
  whole_.chosen = current_;
  whole_.energy = start_energy_ = kinetic_energy(start.momentum) - current_.lp;
  whole_.log_weight = 0;
  statistics_ = {.step_size = step_size_};

  bool forward = true;  // which edge whole_.last is at
  Outcome outcome = Outcome::open;
  for (int depth = 0; depth < int(spares_.size()) && outcome == Outcome::open; ++depth) {
    if (random_() & 1) {
      std::swap(whole_.first, whole_.last);
      forward = !forward;
    }
    Tree &later = spares_[depth];
    outcome = grow(depth, edges_[forward], forward ? step_size_ : -step_size_, later);
    if (outcome == Outcome::open) outcome = join(whole_, later, true);
  }

  statistics_.diverging = outcome == Outcome::diverged;
  std::swap(current_, whole_.chosen);
  statistics_.energy = whole_.energy;
  statistics_.lp = current_.lp;
  statistics_.acceptance_rate /= statistics_.n_steps;
  if (adapt_left_ > 0) update_step_size(statistics_.acceptance_rate);
  return statistics_;
}

// With the constants of Hoffman and Gelman's algorithm 6.
void Chain::update_step_size(double acceptance) {
  ++adapted_;
  --adapt_left_;
  const double t = adapted_;
  mean_error_ += (target_ - acceptance - mean_error_) / (t + 10);
  const double log_size = std::clamp(anchor_ - std::sqrt(t) / 0.05 * mean_error_, -100.0, 100.0);
  mean_log_size_ += std::pow(t, -0.75) * (log_size - mean_log_size_);
  step_size_ = std::exp(adapt_left_ > 0 ? log_size : mean_log_size_);  // it ends on the average
}

}  // namespace dualmode::sampler
