// One step of the recursion that factors the covariance matrix, and one of its adjoint.
//
// The process is h·x, where h picks the first state of each block. The stationary covariance of x
// enters only as v, its product with h, which has each block's variance in that first state. So
// the recursion keeps S, the part of that covariance which the earlier points explain:
//
//   to the next time     f = Φ f            S = Φ S Φᵀ
//   predict the point    u = v - S h        d = h·u + diag       z = y - h·f
//   observe it           f += u z / d       S += u uᵀ / d
//
// The log density is the sum of log N(z | 0, d). Its derivative by f is r, and that by S is
// (N - r rᵀ) / 2, where r and N are those of Durbin and Koopman's smoother.
#pragma once

#include "kernels/gp/term.h"
#include "kernels/linear/products.h"

namespace dualmode::gp::DM_BUILD {

using namespace linear::DM_BUILD;

// A point's variance is a difference, and means nothing below this share of the process's.
constexpr double kRounding = 2e-15;

// Blocks that are all of one size, known when compiling.
template <int kSize, int kCount>
struct EqualBlocks {
  using Axis = Fixed<kSize * kCount>;
  Axis states;

  explicit EqualBlocks(const Term &) {}

  static bool fits(const Term &term) {
    for (int b = 0; b < term.n_blocks; ++b)
      if (term.blocks[b].size != kSize) return false;
    return term.n_blocks == kCount;
  }

  // Calls use(block, its first state).
  template <class Use>
  DM_INLINE void each_block(const Use &use) const {
    unrolled<kCount>([&](int b) DM_BODY { use(b, b * kSize); });
  }

  // Calls use(the block's axis, its first state, its first slot).
  template <class Use>
  DM_INLINE void each_transition(const Use &use) const {
    unrolled<kCount>([&](int b) DM_BODY { use(Fixed<kSize>(), b * kSize, b * kSize * kSize); });
  }
};

struct AnyBlocks {
  using Axis = Dynamic<1>;
  Axis states;
  const Block *blocks;
  int n_blocks;

  explicit AnyBlocks(const Term &term)
      : states(term.n_states), blocks(term.blocks), n_blocks(term.n_blocks) {}

  template <class Use>
  DM_INLINE void each_block(const Use &use) const {
    for (int b = 0; b < n_blocks; ++b) use(b, blocks[b].first);
  }

  template <class Use>
  DM_INLINE void each_transition(const Use &use) const {
    for (const Block *block = blocks; block != blocks + n_blocks; ++block) {
      switch (block->size) {
        case 1: use(Fixed<1>(), block->first, block->slot); break;
        case 2: use(Fixed<2>(), block->first, block->slot); break;
        case 3: use(Fixed<3>(), block->first, block->slot); break;
        case 4: use(Fixed<4>(), block->first, block->slot); break;
        default: use(Dynamic<1>(block->size), block->first, block->slot);
      }
    }
  }
};

// Calls write(i, Σₖ A[i, k] read(k)), where A is one block of Φ or its transpose.
template <bool kTransposed, class Size, class T, class Read, class Write>
DM_INLINE void apply_block(Size size, const T *block, const Read &read, const Write &write) {
  each(size, [&](int i) DM_BODY {
    T total = -0.0;
    each(size, [&](int k) DM_BODY {
      total += block[kTransposed ? k * size.length + i : i * size.length + k] * read(k);
    });
    write(i, total);
  });
}

// With A as Φ or its transpose, replaces x by A x, and leaves the old x in `old`.
template <bool kTransposed, class Layout, class T, class Axis>
DM_INLINE void move(const Layout &layout, const T *phi, Vector<T, Axis> &vector,
                    Vector<T, Axis> &old) {
  old.assign(vector);
  layout.each_transition([&](auto size, int first, int slot) DM_BODY {
    apply_block<kTransposed>(
        size, phi + slot, [&](int k) DM_BODY { return old[first + k]; },
        [&](int i, const T &x) DM_BODY { vector.set(first + i, x); });
  });
}

// Likewise a symmetric X by A X Aᵀ. It leaves the old X times Aᵀ in `half`.
template <bool kTransposed, class Layout, class T, class Axis>
DM_INLINE void move(const Layout &layout, const T *phi, Square<T, Axis> &matrix,
                    Square<T, Axis> &half) {
  layout.each_transition([&](auto size, int first, int slot) DM_BODY {
    each(layout.states, [&](int j) DM_BODY {
      apply_block<kTransposed>(
          size, phi + slot, [&](int k) DM_BODY { return matrix(j, first + k); },
          [&](int i, const T &x) DM_BODY { half.set(j, first + i, x); });
    });
  });
  layout.each_transition([&](auto size, int first, int slot) DM_BODY {
    each_up_to(layout.states, first + size.length - 1, [&](int j) DM_BODY {
      apply_block<kTransposed>(
          size, phi + slot, [&](int k) DM_BODY { return half(first + k, j); },
          [&](int i, const T &x)
              DM_BODY { matrix.row(j)[first + i] = matrix.row(first + i)[j] = x; });
    });
  });
}

template <class T, class Layout>
struct Filter {
  using Axis = typename Layout::Axis;

  Layout layout;
  Vector<T, Axis> variances{layout.states}, mean{layout.states};   // v and f
  Vector<T, Axis> covariance{layout.states}, gain{layout.states};  // u and u / d
  Square<T, Axis> explained{layout.states};                        // S
  Square<T, Axis> half{layout.states};

  // parameter(i) gives one of the term's, as a T.
  template <class Parameter>
  Filter(const Term &term, const Parameter &parameter) : layout(term) {
    layout.each_block(
        [&](int b, int first) { variances.set(first, parameter(term.blocks[b].parameter)); });
  }

  // h·x
  DM_INLINE T observed(const Vector<T, Axis> &x) const {
    T total = -0.0;
    layout.each_block([&](int, int first) DM_BODY { total += x[first]; });
    return total;
  }

  // Moves to the next time, and gives the variance of the process there.
  DM_INLINE T advance(const T *phi) {
    move<false>(layout, phi, mean, gain);
    move<false>(layout, phi, explained, half);
    each_pack(layout.states, [&](int p) DM_BODY {
      auto left = variances.packs()[p];
      layout.each_block([&](int, int first) DM_BODY { left -= explained.row(first)[p]; });
      covariance.packs()[p] = left;
    });
    return observed(covariance);
  }

  DM_INLINE void observe(const T &residual, const T &precision) {
    each(layout.states, [&](int i) DM_BODY {
      gain.set(i, covariance[i] * precision);
      mean.packs()[i] += residual * gain[i];
      each_up_to(layout.states, i, [&](int j) DM_BODY {
        explained.row(i)[j] += gain[i] * covariance[j];
        explained.row(j)[i] = explained.row(i)[j];
      });
    });
  }
};

template <class T, class Layout>
struct Smoother {
  using Axis = typename Layout::Axis;

  Layout layout;
  Vector<T, Axis> score{layout.states};        // r
  Square<T, Axis> information{layout.states};  // N
  Vector<T, Axis> informed_gain{layout.states}, spare_vector{layout.states};
  Square<T, Axis> half{layout.states};

  // A point's entries of K⁻¹ y and of the diagonal of K⁻¹, where K is the covariance matrix.
  struct Solved {
    T residual, precision;
  };

  // From the point's u / d, z / d and 1 / d. Leaves N u / d in `informed_gain`.
  DM_INLINE Solved solve(const Vector<T, Axis> &gain, const T &weighted, const T &precision) {
    multiply(informed_gain, rows_of(gain), information);
    return {weighted - dot(gain, score), precision + dot(gain, informed_gain)};
  }

  // Back through the point's observation: with g = N u / d and (e, D) as solved,
  //
  //   r += h e        N += D h hᵀ - h gᵀ - g hᵀ
  DM_INLINE void absorb(const Solved &solved) {
    layout.each_block([&](int, int first) DM_BODY {
      score.set(first, score[first] + solved.residual);
      each(layout.states, [&](int k) DM_BODY {
        information.row(first)[k] -= informed_gain[k];
        information.row(k)[first] -= informed_gain[k];
      });
      layout.each_block([&](int, int other)
                            DM_BODY { information.row(first)[other] += solved.precision; });
    });
  }

  // Back to the time before: r = Φᵀ r and N = Φᵀ N Φ. Leaves the old r in `spare_vector`, and the
  // old N times Φ in `half`.
  DM_INLINE void retreat(const T *phi) {
    move<true>(layout, phi, score, spare_vector);
    move<true>(layout, phi, information, half);
  }
};

}  // namespace dualmode::gp::DM_BUILD
