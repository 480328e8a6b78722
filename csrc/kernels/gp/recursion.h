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

  // Calls use(k, the slot of Φ[i, k], that of Φ[k, i]) for each state k in the block of state i.
  template <class Use>
  DM_INLINE void each_neighbour(int i, const Use &use) const {
    const int first = i / kSize * kSize, slot = first * kSize, own = i - first;
    unrolled<kSize>(
        [&](int k) DM_BODY { use(first + k, slot + own * kSize + k, slot + k * kSize + own); });
  }
};

struct AnyBlocks {
  using Axis = Dynamic<1>;
  Axis states;
  const Block *blocks;
  int n_blocks;
  const Block **block_of;

  explicit AnyBlocks(const Term &term)
      : states(term.n_states),
        blocks(term.blocks),
        n_blocks(term.n_blocks),
        block_of(linear::zeros<const Block *>(term.n_states)) {
    for (int b = 0; b < n_blocks; ++b)
      for (int k = 0; k < blocks[b].size; ++k) block_of[blocks[b].first + k] = blocks + b;
  }

  template <class Use>
  DM_INLINE void each_block(const Use &use) const {
    for (int b = 0; b < n_blocks; ++b) use(b, blocks[b].first);
  }

  template <class Use>
  DM_INLINE void each_neighbour(int i, const Use &use) const {
    const int first = block_of[i]->first, size = block_of[i]->size, slot = block_of[i]->slot;
    const int own = i - first;
    for (int k = 0; k < size; ++k) use(first + k, slot + own * size + k, slot + k * size + own);
  }
};

// Φ or its transpose, as the left factor of a product.
template <bool kTransposed, class Layout, class T>
DM_INLINE auto block_diagonal(const Layout &layout, const T *phi) {
  return [&layout, phi](int i, const auto &use) DM_BODY {
    layout.each_neighbour(i, [&](int k, int slot, int mirrored)
                                 DM_BODY { use(k, phi[kTransposed ? mirrored : slot]); });
  };
}

// x = left x
template <class T, class Axis, class Left>
DM_INLINE void apply(Vector<T, Axis> &x, const Left &left, Vector<T, Axis> &spare) {
  spare.assign(x);
  each(x.columns, [&](int i) DM_BODY {
    T total = -0.0;
    left(i, [&](int k, const T &element) DM_BODY { total += element * spare[k]; });
    x.set(i, total);
  });
}

// Replaces a symmetric X by A X Aᵀ, and leaves X Aᵀ in `half`.
template <class T, class Axis, class Left>
DM_INLINE void sandwich(Square<T, Axis> &x, const Left &a, Square<T, Axis> &half) {
  each(x.rows, [&](int i) DM_BODY {
    each(x.rows, [&](int j) DM_BODY {
      T total = -0.0;
      a(i, [&](int k, const T &element) DM_BODY { total += element * x(k, j); });
      half.set(j, i, total);
    });
  });
  each(x.rows, [&](int i) DM_BODY {
    each_up_to(x.rows, i, [&](int j) DM_BODY {
      T total = -0.0;
      a(i, [&](int k, const T &element) DM_BODY { total += element * half(k, j); });
      x.set(i, j, total);
      x.set(j, i, total);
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
    apply(mean, block_diagonal<false>(layout, phi), gain);
    sandwich(explained, block_diagonal<false>(layout, phi), half);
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
        explained.row(j)[i] = explained.row(i)[j] += gain[i] * covariance[j];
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
    apply(score, block_diagonal<true>(layout, phi), spare_vector);
    sandwich(information, block_diagonal<true>(layout, phi), half);
  }
};

}  // namespace dualmode::gp::DM_BUILD
