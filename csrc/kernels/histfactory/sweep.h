// The expected yields (forward) and their pullback (backward), written once over the scalar type.
//
// A product is differentiated with its prefixes and suffixes, so derivatives of every order are
// exact where a factor is 0. Only the normsys factors that are known to stay clear of 0 are divided
// by. T is a double, a dual number, or several points abreast.
#pragma once

#include "kernels/histfactory/formulas.h"
#include "kernels/histfactory/morphing.h"
#include "kernels/histfactory/norms_abreast.h"
#include "simd/arena.h"
#include "simd/wide.h"

namespace dualmode::histfactory::DM_BUILD {

template <class T>
struct Sweep {
  using W = Wide<T>;

  const Table &table;
  T *source;   // the parameters, which the caller fills in; then 1, the derived and the blocks
  T *adjoint;  // of `source`
  W *term;     // the rates; the caller replaces them by their adjoints before going backward
  W *quad, *quad_adjoint, *cell, *prefix;
  T *basis, *basis_adjoint;  // for each group of shift columns, four alphas and then their bends
  W *bend_slope;
  Norms<T> norms;
  Morphs<T> morphs;
  Ends<T> ends;
  double rounding = 0;  // of the floors' corners

  void lay_out(Arena &arena) {
    arena.take(source, table.sources());
    arena.take(adjoint, table.sources());
    arena.take(term, table.terms());
    arena.take(quad, table.quads);
    arena.take(quad_adjoint, table.quads);
    arena.take(cell, table.cells + 1);  // the last takes the panels' unused lanes
    arena.take(prefix, table.factors);
    arena.take(basis, table.bases());
    arena.take(basis_adjoint, table.bases());
    arena.take(bend_slope, table.shift_columns);
    norms.lay_out(table, arena);
    morphs.lay_out(table, arena);
    ends.lay_out(table, arena);
  }

  // Where the cells are summed.
  W *totals() const { return table.ends ? ends.totals : term; }

  // With kSave, keeps what `backward` needs.
  template <bool kSave>
  void forward() {
    set(source[table.pars], 1.0);
    if (table.derived) derive_sources();
    norms.template multiply<kSave>(table, source);
    add_shifts();
    if (table.morphs) morphs.apply(table, cell, rounding);
    multiply_factors<kSave>();
    if (table.ends) ends.apply(table, source, term, rounding);
  }

  void clear_adjoint() { clear(adjoint, table.sources()); }

  // Adds to `adjoint`.
  void backward() {
    if (table.ends) ends.pull(table, term, adjoint);
    pull_factors();
    if (table.morphs) morphs.pull(table, cell);
    pull_shifts();
    norms.pull(table, source, adjoint);
    if (table.derived) pull_sources();
  }

  // Formulas are few and call libm, so points that are abreast take them one by one.
  template <class Array>
  DM_INLINE static void for_each_own(Array *x, Array *y, auto use) {
    use(x, y);
  }
  template <int Q>
  DM_INLINE static void for_each_own(Points<Q> *x, Points<Q> *y, auto use) {
    for (int point = 0; point < Q; ++point) use(OfPoint(x, point), OfPoint(y, point));
  }

  [[gnu::noinline]] void derive_sources() {
    for_each_own(source, adjoint, [&](auto own, auto) { derive(table, own); });
  }
  [[gnu::noinline]] void pull_sources() {
    for_each_own(source, adjoint, [&](auto own, auto pulled) { pull_derived(table, own, pulled); });
  }

  static constexpr int kVectors = kPanel / kLanes;

  DM_INLINE static bool is_cell(const uint32_t *lanes) {
    return *lanes % kLanes == 0 && is_run(lanes, 1);
  }

  // Lanes may alias anything, so the loops work on local copies: members would be reloaded after
  // every store.
  [[gnu::noinline]] void add_shifts() {
    const Table t = table;
    W *const cell = this->cell;
    T *const basis = this->basis;
    for (int64_t c = 0; c < t.cells; ++c) set(cell[c], group<W>(t.nominal, c));
    cell[t.cells] = W{};
    for (int64_t g = 0; g < t.shift_columns; ++g) {
      const W a = gather(source, t.shift_par + kLanes * g);
      const auto curve = bend(t.histosys_code, plain(a));
      store(basis + 2 * kLanes * g, a);
      store(basis + 2 * kLanes * g + kLanes, chain(a, curve.value, curve.slope, curve.curvature));
      bend_slope[g] = chain(a, curve.slope, curve.curvature, plain(W{}));
    }

    constexpr int kHeld = kHeldAtOnce<W>;
    for (int64_t panel = 0; panel < t.panels; ++panel)
      for (int first = 0; first < kVectors; first += kHeld) {
        W sums[kHeld] = {};
        for (size_t e = t.panel_start[panel], end = t.panel_start[panel + 1]; e < end; ++e) {
          const W weight = splat(basis[t.shift_basis[e]]);
#pragma GCC unroll 4
          for (int v = 0; v < kHeld; ++v)
            sums[v] = fused(weight, group<W>(t.shift, kVectors * e + first + v), sums[v]);
        }
#pragma GCC unroll 4
        for (int v = 0; v < kHeld; ++v) {
          const uint32_t *const at = t.panel_lane + kPanel * panel + kLanes * (first + v);
          if (is_cell(at)) {
            cell[*at / kLanes] += sums[v];
            continue;
          }
#pragma GCC unroll 4
          for (int i = 0; i < kLanes; ++i) add_at(cell, at[i], lane(sums[v], i));
        }
      }
  }

  // From the last panel to the first, to start on what is still in the cache.
  [[gnu::noinline]] void pull_shifts() {
    const Table t = table;
    const W *const cell = this->cell;
    T *const pulled = basis_adjoint;
    this->cell[t.cells] = W{};
    clear(pulled, t.bases());
    for (int64_t panel = t.panels; panel--;) {
      W w[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const uint32_t *const at = t.panel_lane + kPanel * panel + kLanes * v;
        w[v] = is_cell(at) ? cell[*at / kLanes]
                           : join(lane_at(cell, at[0]), lane_at(cell, at[1]), lane_at(cell, at[2]),
                                  lane_at(cell, at[3]));
      }
      for (size_t e = t.panel_start[panel], end = t.panel_start[panel + 1]; e < end; ++e) {
        W total = w[0] * group<W>(t.shift, kVectors * e);
#pragma GCC unroll 4
        for (int v = 1; v < kVectors; ++v)
          total = fused(w[v], group<W>(t.shift, kVectors * e + v), total);
        pulled[t.shift_basis[e]] += sum(total);
      }
    }
    for (int64_t g = 0; g < t.shift_columns; ++g) {
      const T *const p = pulled + 2 * kLanes * g;
      scatter_add(adjoint, t.shift_par + kLanes * g,
                  fused(fetch(p + kLanes), bend_slope[g], fetch(p)));
    }
  }

  template <bool kSave>
  [[gnu::noinline]] void multiply_factors() {
    const Table t = table;
    W *const quad = this->quad, *const prefix = this->prefix, *const rate = totals();
    const W *const cell = this->cell;
    const T *const source = this->source;
    for (int64_t q = 0; q < t.quads; ++q) quad[q] = gather(source, t.quad_source + kLanes * q);
    clear(rate, t.totals());
    size_t e = t.factor_start[0];
    for (int64_t c = 0; c < t.cells; ++c) {
      W running = cell[c];
      for (const size_t end = t.factor_start[c + 1]; e < end; ++e) {
        if constexpr (kSave) prefix[e] = running;
        running = running * quad[t.factor_quad[e]];
      }
      rate[t.cell_rate[c]] += running;
    }
  }

  // Leaves in `cell` the adjoint of what the factors multiply.
  [[gnu::noinline]] void pull_factors() {
    const Table t = table;
    W *const cell = this->cell, *const weight = quad_adjoint;
    const W *const quad = this->quad, *const prefix = this->prefix, *const rate = totals();
    T *const adjoint = this->adjoint;
    clear(weight, t.quads);
    size_t e = t.factor_start[t.cells];
    for (int64_t c = t.cells; c--;) {
      W running = rate[t.cell_rate[c]];
      for (const size_t first = t.factor_start[c]; e > first;) {
        const uint32_t q = t.factor_quad[--e];
        weight[q] = fused(running, prefix[e], weight[q]);
        running = running * quad[q];
      }
      cell[c] = running;
    }
    for (int64_t q = 0; q < t.quads; ++q)
      scatter_add(adjoint, t.quad_source + kLanes * q, weight[q]);
  }
};

}  // namespace dualmode::histfactory::DM_BUILD
