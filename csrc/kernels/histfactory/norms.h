// Each block's product of normsys factors, and its pullback. There are three kinds of column:
//
//   exponential  adds alpha * slope to the block's exponent
//   polynomial   has a factor f that stays clear of 0, so f' / f plays the part of that slope
//   delicate     is polynomial and may pass through 0, so it takes prefixes and suffixes
#pragma once

#include "kernels/histfactory/interpolation.h"
#include "simd/arena.h"
#include "simd/wide.h"

namespace dualmode::histfactory::DM_BUILD {

template <class T>
struct Norms {
  using W = Wide<T>;

  // A block is ordinary * exp(exponent) * delicate. The exponent carries the derivatives of
  // `ordinary` too.
  Lanes *ordinary;
  W *exponent, *growth, *delicate;
  W *slope;         // per entry: f' / f, or in a delicate column f' times the factors before it
  W *factor;        // per entry of a delicate column
  uint32_t *order;  // the polynomial columns from the front, and the exponential ones from the back
  uint32_t *delicate_order;  // the other columns
  size_t n_polynomial, first_exponential, n_delicate;

  void lay_out(const Table &t, Arena &arena) {
    arena.take(ordinary, t.blocks);
    arena.take(exponent, t.blocks);
    arena.take(growth, t.blocks);
    arena.take(delicate, t.blocks);
    arena.take(order, t.norm_columns);
    arena.take(delicate_order, t.norm_columns);
    arena.take(slope, t.norms);
    arena.take(factor, t.norms);
  }

  // Which side of 1 an alpha is on can't be predicted, so this sorts the columns without asking.
  DM_INLINE void sort(const Table &t, const T *source) {
    size_t front = 0, back = t.norm_columns, apart = 0;
    for (int64_t column = 0; column < t.norm_columns; ++column) {
      const bool inside = is_polynomial(t.normsys_code, plain(source[t.norm_par[column]]));
      if (t.norm_delicate[column] && inside) {
        delicate_order[apart++] = column;
        continue;
      }
      order[front] = order[back - 1] = column;
      front += inside;
      back -= !inside;
    }
    n_polynomial = front;
    first_exponential = back;
    n_delicate = apart;
  }

  // Fills in the blocks among the sources.
  template <bool kSave>
  [[gnu::noinline]] void multiply(const Table &table, T *source) {
    const Table t = table;
    sort(t, source);
    const Norms n = *this;
    for (int64_t b = 0; b < t.blocks; ++b) {
      n.ordinary[b] = splat(1.0);
      set(n.delicate[b], splat(1.0));
    }
    clear(n.exponent, t.blocks);

    for (size_t i = 0; i < n.n_polynomial; ++i) {
      const size_t column = n.order[i];
      const W a = splat(source[t.norm_par[column]]);
      if constexpr (IsPlain<T>) {
        for_each_sextic(t, column, 0, a, [&](size_t e, Lanes f, Lanes ratio) DM_INLINED {
          n.ordinary[t.norm_block[e]] *= f;
          if constexpr (kSave) n.slope[e] = ratio;
        });
      } else {
        for (size_t e = t.norm_start[column], end = t.norm_start[column + 1]; e < end; ++e) {
          const auto f = sextic(coefficients_of(t, e), plain(a)), log = logarithm(f);
          const size_t b = t.norm_block[e];
          n.ordinary[b] *= f.value;
          add_derivatives(n.exponent[b], chain(a, log.value, log.slope, log.curvature));
          if constexpr (kSave) n.slope[e] = chain(a, log.slope, log.curvature, Lanes{});
        }
      }
    }
    for (size_t i = t.norm_columns; i-- > n.first_exponential;) {  // by ascending column
      const size_t column = n.order[i];
      const T alpha = source[t.norm_par[column]];
      const Lanes *const logs = lanes(log_slopes(table, plain(alpha)));
      for (size_t e = t.norm_start[column], end = t.norm_start[column + 1]; e < end; ++e) {
        W &exponent = n.exponent[t.norm_block[e]];
        exponent = fused(splat(alpha), logs[e], exponent);
      }
    }
    for (size_t i = 0; i < n.n_delicate; ++i) {
      const size_t column = n.delicate_order[i];
      const W a = splat(source[t.norm_par[column]]);
      for (size_t e = t.norm_start[column], end = t.norm_start[column + 1]; e < end; ++e) {
        const auto f = sextic(coefficients_of(t, e), plain(a));
        W &running = n.delicate[t.norm_block[e]];
        n.slope[e] = running * chain(a, f.slope, f.curvature, Lanes{});
        const W factor = chain(a, f.value, f.slope, f.curvature);
        n.factor[e] = factor;
        running = running * factor;
      }
    }

    for (int64_t b = 0; b < t.blocks; ++b) {
      n.growth[b] = exp(n.exponent[b]) * n.ordinary[b];
      store(source + t.first_block() + kLanes * b, n.growth[b] * n.delicate[b]);
    }
  }

  // Adds to the parameters' adjoints. Reuses `delicate` for the suffixes and `exponent` for its
  // adjoint.
  [[gnu::noinline]] void pull(const Table &table, const T *source, T *adjoint) {
    const Table t = table;
    const Norms n = *this;
    W *const suffix = delicate, *const weight = exponent;
    for (int64_t b = 0; b < t.blocks; ++b) {
      const W start = fetch(adjoint + t.first_block() + kLanes * b) * n.growth[b];
      weight[b] = start * n.delicate[b];
      suffix[b] = start;
    }

    auto pull_column = [&](size_t column, auto slope_of) {
      W total{};
      for (size_t e = t.norm_start[column], end = t.norm_start[column + 1]; e < end; ++e)
        total = fused(weight[t.norm_block[e]], slope_of(e), total);
      adjoint[t.norm_par[column]] += sum(total);
    };
    for (int64_t i = n.first_exponential; i < t.norm_columns; ++i) {
      const Lanes *const logs = lanes(log_slopes(table, plain(source[t.norm_par[n.order[i]]])));
      pull_column(n.order[i], [&](size_t e) { return logs[e]; });
    }
    for (size_t i = n.n_polynomial; i--;)
      pull_column(n.order[i], [&](size_t e) { return n.slope[e]; });
    for (size_t i = n.n_delicate; i--;) {
      const size_t column = n.delicate_order[i];
      W total{};
      for (size_t e = t.norm_start[column], end = t.norm_start[column + 1]; e < end; ++e) {
        W &running = suffix[t.norm_block[e]];
        total = fused(running, n.slope[e], total);
        running = running * n.factor[e];
      }
      adjoint[t.norm_par[column]] += sum(total);
    }
  }

  // x += y, for a y whose value is 0.
  template <class D>
  DM_INLINE static void add_derivatives(D &x, D y) {
    if constexpr (IsDual<decltype(x.value)>) add_derivatives(x.value, y.value);
    x.tangent += y.tangent;
  }
};

}  // namespace dualmode::histfactory::DM_BUILD
