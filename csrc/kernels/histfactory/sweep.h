// The expected yields (forward) and their pullback (backward), written once over the scalar type.
//
// A product is differentiated with its prefixes and suffixes, never by dividing by a factor, so
// derivatives of every order are exact where a factor is 0.
#pragma once

#include "kernels/histfactory/interpolation.h"
#include "simd/arena.h"
#include "simd/dual.h"

namespace dualmode::histfactory::DM_BUILD {

template <class T>
struct Sweep {
  using W = Wide<T>;

  // One polynomial normsys entry: its factor, and its slope times the factors before it.
  struct Saved {
    W factor, lead;
  };

  const Table &table;
  T *source;   // the parameters, which the caller fills in; then 1; then each block's factor
  T *adjoint;  // of `source`
  W *term;     // the rates; the caller replaces them by their adjoints before going backward
  W *product, *exponent, *growth, *quad, *quad_adjoint, *cell, *prefix;
  Saved *saved;
  T *bend_value, *bend_slope;  // per shift column
  uint32_t *order;             // of the norm columns: the polynomial ones, then the others
  size_t n_polynomial;

  void lay_out(Arena &arena) {
    arena.take(source, table.sources());
    arena.take(adjoint, table.sources());
    arena.take(term, table.terms());
    arena.take(product, table.blocks);
    arena.take(exponent, table.blocks);
    arena.take(growth, table.blocks);
    arena.take(quad, table.quads);
    arena.take(quad_adjoint, table.quads);
    arena.take(cell, table.cells);
    arena.take(prefix, table.factors);
    arena.take(saved, table.norms);
    arena.take(bend_value, table.shift_columns + kLanes);
    arena.take(bend_slope, table.shift_columns + kLanes);
    arena.take(order, table.norm_columns);
  }

  // With kSave, keeps what `backward` needs.
  template <bool kSave>
  void forward() {
    set(source[table.pars], 1.0);
    multiply_norms<kSave>();
    add_shifts();
    multiply_factors<kSave>();
  }

  void clear_adjoint() { clear(adjoint, table.sources()); }

  // Adds to `adjoint`.
  void backward() {
    pull_factors();
    pull_shifts();
    pull_norms();
  }

  template <class U>
  static void clear(U *to, size_t count) {
    __builtin_memset(static_cast<void *>(to), 0, count * sizeof(U));
  }

  // Which side of 1 an alpha is on can't be predicted, so this sorts the columns without branching.
  void order_norms() {
    size_t front = 0, back = table.norm_columns;
    for (int64_t column = 0; column < table.norm_columns; ++column) {
      const bool inside = is_polynomial(table.normsys_code, plain(source[table.norm_par[column]]));
      order[front] = order[back - 1] = column;
      front += inside;
      back -= !inside;
    }
    n_polynomial = front;
  }

  template <bool kSave>
  [[gnu::noinline]] void multiply_norms() {
    // Local copies: Lanes may alias anything, so members would be reloaded after every store.
    const Table t = table;
    W *const product = this->product, *const exponent = this->exponent;
    Saved *const saved = this->saved;
    for (int64_t b = 0; b < t.blocks; ++b) set(product[b], splat(1.0));
    clear(exponent, t.blocks);
    order_norms();

    for (size_t i = 0; i < n_polynomial; ++i) {
      const size_t column = order[i];
      const W a = splat(source[t.norm_par[column]]);
      for (size_t e = t.norm_start[column], end = t.norm_start[column + 1]; e < end; ++e) {
        const auto f = sextic(t.polynomial + 6 * kLanes * e, plain(a));
        W &running = product[t.norm_block[e]];
        const W before = running, factor = chain(a, f.value, f.slope, f.curvature);
        running = before * factor;
        if constexpr (kSave) {
          saved[e].factor = factor;
          saved[e].lead = before * chain(a, f.slope, f.curvature, splat(0.0));
        }
      }
    }
    for (int64_t i = n_polynomial; i < t.norm_columns; ++i) {
      const size_t column = order[i];
      const T alpha = source[t.norm_par[column]];
      const Lanes *const slope = lanes(log_slopes(table, plain(alpha)));
      for (size_t e = t.norm_start[column], end = t.norm_start[column + 1]; e < end; ++e)
        exponent[t.norm_block[e]] += splat(alpha) * slope[e];
    }

    T *const factors = source + t.first_block();
    for (int64_t b = 0; b < t.blocks; ++b) {
      growth[b] = exp(exponent[b]);
      store(factors + kLanes * b, product[b] * growth[b]);
    }
  }

  // Reuses `product` for the suffixes and `exponent` for its own adjoint.
  [[gnu::noinline]] void pull_norms() {
    const Table t = table;
    W *const suffix = product, *const weight = exponent;
    const Saved *const saved = this->saved;
    for (int64_t b = 0; b < t.blocks; ++b) {
      const T *from = adjoint + t.first_block() + kLanes * b;
      const W start = join(from[0], from[1], from[2], from[3]) * growth[b];
      weight[b] = start * product[b];
      suffix[b] = start;
    }

    for (int64_t i = n_polynomial; i < t.norm_columns; ++i) {
      const size_t column = order[i], par = t.norm_par[column];
      const Lanes *const slope = lanes(log_slopes(table, plain(source[par])));
      W total{};
      for (size_t e = t.norm_start[column], end = t.norm_start[column + 1]; e < end; ++e)
        total += weight[t.norm_block[e]] * slope[e];
      adjoint[par] += sum(total);
    }
    for (size_t i = n_polynomial; i--;) {
      const size_t column = order[i];
      W total{};
      for (size_t e = t.norm_start[column], end = t.norm_start[column + 1]; e < end; ++e) {
        W &running = suffix[t.norm_block[e]];
        const W after = running;
        total += after * saved[e].lead;
        running = after * saved[e].factor;
      }
      adjoint[t.norm_par[column]] += sum(total);
    }
  }

  [[gnu::noinline]] void add_shifts() {
    const Table t = table;
    W *const cell = this->cell;
    const Lanes *const shift = lanes(t.shift);
    const T *const source = this->source, *const bent = bend_value;
    for (int64_t c = 0; c < t.cells; ++c) set(cell[c], lanes(t.nominal)[c]);
    for (int64_t column = 0, last = t.shift_columns - 1; column <= last; column += kLanes) {
      auto alpha = [&](int i) {
        return source[t.shift_par[column + i < last ? column + i : last]];
      };
      const W a = join(alpha(0), alpha(1), alpha(2), alpha(3));
      const auto curve = bend(t.histosys_code, plain(a));
      store(bend_value + column, chain(a, curve.value, curve.slope, curve.curvature));
      store(bend_slope + column, chain(a, curve.slope, curve.curvature, splat(0.0)));
    }

    for (int64_t column = 0; column < t.shift_columns; ++column) {
      const W a = splat(source[t.shift_par[column]]), b = splat(bent[column]);
      for (size_t e = t.shift_start[column], end = t.shift_start[column + 1]; e < end; ++e) {
        W &running = cell[t.shift_cell[e]];
        running = running + a * shift[2 * e] + b * shift[2 * e + 1];
      }
    }
  }

  [[gnu::noinline]] void pull_shifts() {
    const Table t = table;
    const W *const weight = cell;
    const uint32_t *const at = t.shift_cell;
    const Lanes *const shift = lanes(t.shift);
    for (int64_t column = 0; column < t.shift_columns; ++column) {
      size_t e = t.shift_start[column];
      const size_t end = t.shift_start[column + 1];
      W odd{}, even{}, odd2{}, even2{};  // two sets, to hide the latency of the additions
      for (; e + 2 <= end; e += 2) {
        const W w = weight[at[e]], w2 = weight[at[e + 1]];
        odd += w * shift[2 * e];
        even += w * shift[2 * e + 1];
        odd2 += w2 * shift[2 * e + 2];
        even2 += w2 * shift[2 * e + 3];
      }
      if (e < end) {
        odd += weight[at[e]] * shift[2 * e];
        even += weight[at[e]] * shift[2 * e + 1];
      }
      adjoint[t.shift_par[column]] += sum(odd + odd2 + (even + even2) * splat(bend_slope[column]));
    }
  }

  template <bool kSave>
  [[gnu::noinline]] void multiply_factors() {
    const Table t = table;
    W *const cell = this->cell, *const quad = this->quad, *const prefix = this->prefix;
    W *const rate = term;
    const T *const source = this->source;
    for (int64_t q = 0; q < t.quads; ++q) quad[q] = gather(source, t.quad_source + kLanes * q);
    for (int64_t e = 0; e < t.factors; ++e) {
      W &running = cell[t.factor_cell[e]];
      const W before = running;
      if constexpr (kSave) prefix[e] = before;
      running = before * quad[t.factor_quad[e]];
    }
    clear(rate, t.rates());
    for (int64_t c = 0; c < t.cells; ++c) rate[t.cell_rate[c]] += cell[c];
  }

  // Leaves in `cell` the adjoint of nominal + shifts.
  [[gnu::noinline]] void pull_factors() {
    const Table t = table;
    W *const suffix = cell, *const weight = quad_adjoint;
    const W *const quad = this->quad, *const prefix = this->prefix, *const rate = term;
    T *const adjoint = this->adjoint;
    for (int64_t c = 0; c < t.cells; ++c) suffix[c] = rate[t.cell_rate[c]];
    clear(weight, t.quads);
    for (int64_t e = t.factors; e--;) {
      W &running = suffix[t.factor_cell[e]];
      const W after = running;
      const uint32_t q = t.factor_quad[e];
      weight[q] += after * prefix[e];
      running = after * quad[q];
    }
    for (int64_t q = 0; q < t.quads; ++q)
      scatter_add(adjoint, t.quad_source + kLanes * q, weight[q]);
  }
};

}  // namespace dualmode::histfactory::DM_BUILD
