// The chains of one thread, which ask for their gradients together.
//
// In each round, every chain runs until it needs a gradient, and one call then gives all of those.
// A chain whose tree is short goes straight on to its next, so none waits for another's.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <optional>
#include <span>

#include "sampler/nuts.h"

namespace dualmode::sampler {

// Fills in the log density and its gradient at each position.
using Densities = std::function<void(std::span<Point *const>)>;

// Some transitions of one chain.
struct Job {
  std::span<double> rows;                // each takes a position and then its Statistics
  std::optional<Adaptation> adaptation;  // which begins with the first
};

class Team {
 public:
  Team(Densities densities, const std::vector<Vector> &starts, const std::vector<uint64_t> &seeds,
       int max_depth, double step_size);

  size_t size() const { return members_.size(); }
  size_t row_length() const { return row_length_; }
  Chain &chain(size_t index) { return members_.at(index).chain; }

  // For a chain that has finished its last job, if it had one.
  void assign(size_t index, Job job);

  // Until a chain has finished its job, or the time is up. The others pause within their orbits.
  void run(std::chrono::duration<double> longest);

  // How many rows of its job a chain has filled.
  size_t rows_done(size_t index) const { return members_.at(index).rows_done; }

 private:
  struct Member {
    Chain chain;
    Routine<> work;
    size_t rows_done = 0;
  };

  Routine<> work_on(Member &member, Job job);

  Densities densities_;
  std::deque<Member> members_;  // which never moves them, as their routines point to them
  size_t row_length_;
};

}  // namespace dualmode::sampler
