// One chain of multinomial NUTS (Hoffman and Gelman 2014; Betancourt 2017), with dual averaging.
//
// A step that is too long for its part of the density is halved within the orbit, as in WALNUTS
// (Bou-Rabee, Carpenter, Kleppe and Liu 2025). Between orbits, the chain may jump to another mode.
// Beside a gradient of a few microseconds, a framework's own NUTS is most of the cost.
//
// A chain calls no density. It pauses with a question, which its team answers: see team.h.
#pragma once

#include <random>
#include <vector>

#include "sampler/routine.h"

namespace dualmode::sampler {

using Vector = std::vector<double>;

struct Point {
  Vector position, gradient;
  double lp;
};

// What has become of a stretch of the orbit. In the order of dualmode.sampling.statistics.OUTCOMES.
enum class Outcome {
  turned,
  irreversible,  // from its far end, a step would have been halved less often
  depth_reached,
  diverged,
  open,
};

// In the order of dualmode.sampling.statistics.STATISTICS, and then the Outcome.
struct Statistics {
  double diverging, energy, lp, n_steps, acceptance_rate, step_size, outcome;
};

// The map u -> to + matrix (u - from), which takes one mode onto another.
struct AffineMap {
  Vector from, to, matrix;  // row by row; empty for the identity
  double log_determinant;
};

// A map and its inverse. Proposing either with equal odds makes a valid Metropolis step.
struct Jump {
  AffineMap there, back;
};

struct Adaptation {
  int64_t steps;
  double target_accept;
  Vector scale;  // each coordinate's width
};

class Chain {
 public:
  // Throws std::invalid_argument unless the density and its gradient are finite at the start.
  Chain(Point start, uint64_t seed, int max_depth, double step_size);

  // Searches for a first step size, and adapts it during the next transitions.
  Routine<> adapt(Adaptation adaptation);

  // Every later transition proposes it once.
  void add_jump(Jump jump);

  // An orbit, or a part of one, that takes less than this time is not checked for a turn. Many
  // narrow directions would otherwise end it before it has crossed a few wide ones.
  void lengthen_orbits(double shortest) { shortest_orbit_ = shortest; }

  Routine<Statistics> step();
  const Vector &position() const { return current_.position; }

  // The point whose density and gradient a routine waits for, if one does.
  Point *question() const { return question_; }

  // Once those are filled in, this runs the routine to its next question or its end.
  void go_on() {
    question_ = nullptr;
    paused_.resume();
  }

 private:
  struct Ask : std::suspend_always {
    Chain *chain;
    Point *point;
    void await_suspend(std::coroutine_handle<> routine) {
      chain->question_ = point;
      chain->paused_ = routine;
    }
  };
  Ask evaluate(Point &point) { return {{}, this, &point}; }

  // Leapfrog steps in the order they were taken, and the one drawn from them.
  struct Tree {
    Vector first, last, total;  // of the momenta
    Point chosen;
    double energy, log_weight;
  };

  struct Edge : Point {
    Vector momentum;
    double energy;  // infinite where the density is 0 or undefined
  };

  void launch(Edge &edge);
  Routine<> integrate(const Edge &from, double size, int halvings, Edge &to);
  bool needs_halving(const Edge &from, const Edge &to, int halvings) const;
  Routine<bool> would_retrace(const Edge &end, double size, int halvings);
  Routine<Outcome> leap(Edge &edge, double size, Tree &leaf);
  Routine<Outcome> grow(int depth, Edge &edge, double size, Tree &tree);
  Routine<Outcome> grow_halves(int depth, Edge &edge, double size, Tree &tree);
  Outcome join(Tree &tree, Tree &later, int depth, bool favour_later);
  Routine<> try_jump(const AffineMap &map);
  Routine<bool> passes(const Edge &start, double size);
  Routine<> search_step_size();
  void update_step_size(double acceptance);

  Point *question_ = nullptr;
  std::coroutine_handle<> paused_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  std::uniform_real_distribution<double> uniform_;
  Point current_;
  Vector scale_;
  double step_size_, shortest_orbit_ = 0;
  std::vector<Jump> jumps_;

  Edge edges_[2], trial_;
  double last_fall_ = 0;  // of the log density, over the last leapfrog step that kept it finite
  Tree whole_;
  std::vector<Tree> spares_;  // one per depth
  double start_energy_ = 0;
  int64_t leaves_ = 0;
  Statistics statistics_{};

  int64_t adapt_left_ = 0, adapted_ = 0;
  double target_ = 0, anchor_ = 0, mean_error_ = 0, mean_log_size_ = 0;
};

}  // namespace dualmode::sampler
