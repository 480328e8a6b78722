// A Hessian in the shape of an arrowhead, and its Cholesky factor:
//
//   | C    E |     C: the global parameters, dense
//   | E^T  B |     B: the local ones, in small blocks along the diagonal
//
// With B = L L^T and W = E L^-T, the locals are eliminated by factoring C - W W^T = R R^T. So the
// work is cubic in the globals, and linear in the locals.
#pragma once

#include "kernels/fit/lapack.h"
#include "kernels/fit/task.h"

namespace dualmode::fit {

// Which parameter stands where. Held ones stand nowhere.
struct Layout {
  explicit Layout(const Task &task);

  struct Local {
    size_t parameter;
    size_t first, end;  // its block, among the locals
  };

  size_t size;
  std::vector<size_t> globals;
  std::vector<Local> locals;
  size_t widest = 0;  // of the blocks
};

struct Arrow {
  explicit Arrow(const Layout &layout);

  // Local k with local j of the same block.
  double &block(size_t k, size_t j) {
    return blocks[k * layout.widest + j - layout.locals[k].first];
  }
  double block(size_t k, size_t j) const { return const_cast<Arrow *>(this)->block(k, j); }

  // These take and give an entry for every parameter.
  void add_to_diagonal(const Vector &entries);
  Vector diagonal() const;
  Vector times(const Vector &x) const;

  const Layout &layout;
  Vector corner, edge, blocks;  // all of C; E, with a column for each local; a row of B for each
};

class Factor {
 public:
  explicit Factor(const Layout &layout);

  // Of matrix + diag(extra), without the pinned parameters. False if that isn't positive definite.
  bool compute(const Arrow &matrix, const Vector &extra, const Mask &pinned);

  // The inverse times b. It is 0 for a parameter that is pinned or held.
  Vector solve(const Vector &b);

  // The diagonal of the inverse, and all of it by rows in `whole` unless that is null.
  const Vector &variances(double *whole = nullptr);

  const Mask &pinned() const { return pinned_; }

 private:
  bool factor_blocks();
  void solve_blocks(double *locals, size_t length, bool transposed) const;
  lapack::Matrix root() { return {parts_.corner.data(), n_globals_, n_globals_}; }
  lapack::Matrix coupling() { return {parts_.edge.data(), n_globals_, n_locals_}; }

  const Layout &layout_;
  const int64_t n_globals_, n_locals_;
  Arrow parts_;                // R, W and L
  std::vector<size_t> order_;  // the globals' parameters, and then the locals'
  Mask pinned_;
  Vector ordered_;
  Vector variances_;  // empty until they are asked for
};

}  // namespace dualmode::fit
