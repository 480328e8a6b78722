// One chain of multinomial NUTS (Hoffman and Gelman 2014; Betancourt 2017), with dual averaging.
//
// Beside a gradient of a few microseconds, a framework's own NUTS is most of the cost.
#pragma once

#include <functional>
#include <random>
#include <vector>

namespace dualmode::sampler {

using Vector = std::vector<double>;

// Fills in the gradient at a position, and returns the log density.
using Density = std::function<double(const Vector &position, Vector &gradient)>;

// In the order of dualmode.sampling.posterior.STATISTICS.
struct Statistics {
  double diverging, energy, lp, n_steps, acceptance_rate, step_size;
};

// What has become of a stretch of the orbit.
enum class Outcome { open, turned, diverged };

class Chain {
 public:
  Chain(Density density, Vector start, uint64_t seed, int max_depth, double step_size);

  // Adapts the step size during the next `steps` transitions. `scale` is each coordinate's width.
  void adapt(int64_t steps, double target_accept, Vector scale);

  Statistics step();
  const Vector &position() const { return current_.position; }

 private:
  struct Point {
    Vector position, gradient;
    double lp;
  };

  // Leapfrog steps in the order they were taken, and the one drawn from them.
  struct Tree {
    Vector first, last, total;  // of the momenta
    Point chosen;
    double energy, log_weight;
  };

  struct Edge : Point {
    Vector momentum;
  };

  Outcome leap(Edge &edge, double size, Tree &leaf);
  Outcome grow(int depth, Edge &edge, double size, Tree &tree);
  Outcome join(Tree &tree, Tree &later, bool favour_later);
  void update_step_size(double acceptance);

  Density density_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  std::uniform_real_distribution<double> uniform_;
  Point current_;
  Vector scale_;
  double step_size_;

  Edge edges_[2];
  Tree whole_;
  std::vector<Tree> spares_;  // one per depth
  double start_energy_ = 0;
  Statistics statistics_{};

  int64_t adapt_left_ = 0, adapted_ = 0;
  double target_ = 0, anchor_ = 0, mean_error_ = 0, mean_log_size_ = 0;
};

}  // namespace dualmode::sampler
