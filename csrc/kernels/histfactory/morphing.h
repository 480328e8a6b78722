// The two stages that only some models have, on the CPU. model/binned.py has their mathematics.
#pragma once

#include "kernels/histfactory/interpolation.h"
#include "simd/arena.h"
#include "simd/wide.h"

namespace dualmode::histfactory::DM_BUILD {

// Between a cell's shifts and its factors: y = gain u / (the sum of its sample's u), where u is the
// floored cell or its exponential. The lanes that aren't scaled share a last sum, which counts
// as 1.
template <class T>
struct Morphs {
  using W = Wide<T>;

  W *slope, *morphed;  // du / d cell, and y
  T *inverse;          // of each sum
  T *pulled;           // minus each sum's adjoint

  void lay_out(const Table &t, Arena &arena) {
    arena.take(slope, t.morphs);
    arena.take(morphed, t.morphs);
    arena.take(inverse, t.sums + 1);
    arena.take(pulled, t.sums + 1);
  }

  [[gnu::noinline]] void apply(const Table &table, W *cell, double rounding) {
    const Table t = table;
    const Morphs m = *this;
    clear(m.inverse, t.sums + 1);
    for (int64_t e = 0; e < t.morphs; ++e) {
      const W raw = cell[t.morph_cell[e]];
      auto u = identity(plain(raw));
      if (!all(lanes(t.morph_is_log)[e] == 0))
        u = exponentiated(plain(raw), group<W>(t.morph_is_log, e));
      u = floored(u, group<W>(t.morph_floor, e), rounding);
      m.morphed[e] = chain(raw, u.value, u.slope, u.curvature);
      m.slope[e] = chain(raw, u.slope, u.curvature, u.curvature);
      if (t.sums) scatter_add(m.inverse, t.morph_sum + kLanes * e, m.morphed[e]);
    }
    for (int64_t s = 0; s < t.sums; ++s) m.inverse[s] = reciprocal(m.inverse[s]);
    set(m.inverse[t.sums], 1.0);
    for (int64_t e = 0; e < t.morphs; ++e) {
      m.morphed[e] = m.morphed[e] * scale(t, e);
      cell[t.morph_cell[e]] = m.morphed[e];
    }
  }

  // From the adjoints of y to those of the cells.
  [[gnu::noinline]] void pull(const Table &table, W *cell) {
    const Table t = table;
    const Morphs m = *this;
    clear(m.pulled, t.sums + 1);
    for (int64_t e = 0; t.sums && e < t.morphs; ++e)
      scatter_add(m.pulled, t.morph_sum + kLanes * e, cell[t.morph_cell[e]] * m.morphed[e]);
    for (int64_t s = 0; s < t.sums; ++s) m.pulled[s] = m.pulled[s] * m.inverse[s] * -1.0;
    m.pulled[t.sums] = T{};
    for (int64_t e = 0; e < t.morphs; ++e) {
      W &own = cell[t.morph_cell[e]];
      own = fused(own, scale(t, e), gather(m.pulled, t.morph_sum + kLanes * e)) * m.slope[e];
    }
  }

  DM_INLINE W scale(const Table &t, int64_t e) const {
    return gather(inverse, t.morph_sum + kLanes * e) * group<W>(t.morph_gain, e);
  }
};

// After the cells are summed: a rate is the sum of its yields, plus its pull times the root of the
// sum of their variances, and at least its floor.
template <class T>
struct Ends {
  using W = Wide<T>;

  W *totals;  // the yields' sums, and then the variances'; later their adjoints
  W *by_pull, *by_variance;
  W *is_open;  // 0 where the floor holds, and otherwise 1

  void lay_out(const Table &t, Arena &arena) {
    arena.take(totals, 2 * t.ends);
    arena.take(by_pull, t.ends);
    arena.take(by_variance, t.ends);
    arena.take(is_open, t.ends);
  }

  [[gnu::noinline]] void apply(const Table &t, const T *source, W *rate, double rounding) {
    for (int64_t q = 0; q < t.ends; ++q) {
      const W variance = totals[t.ends + q], pull = gather(source, t.end_pull + kLanes * q);
      const auto root = square_root(plain(variance));
      by_pull[q] = chain(variance, root.value, root.slope, root.curvature);
      by_variance[q] = pull * chain(variance, root.slope, root.curvature, plain(W{}));
      const W raw = totals[q] + pull * by_pull[q];
      const auto f = floored(identity(plain(raw)), group<W>(t.end_floor, q), rounding);
      rate[q] = chain(raw, f.value, f.slope, f.curvature);
      is_open[q] = chain(raw, f.slope, f.curvature, plain(W{}));
    }
  }

  [[gnu::noinline]] void pull(const Table &t, const W *rate_adjoint, T *adjoint) {
    for (int64_t q = 0; q < t.ends; ++q) {
      const W weight = rate_adjoint[q] * is_open[q];
      totals[q] = weight;
      totals[t.ends + q] = weight * by_variance[q];
      scatter_add(adjoint, t.end_pull + kLanes * q, weight * by_pull[q]);
    }
  }
};

}  // namespace dualmode::histfactory::DM_BUILD
