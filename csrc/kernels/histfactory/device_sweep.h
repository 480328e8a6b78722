// sweep.h for a team of GPU threads. Each step gives every sum to one thread, which gathers its
// terms through the table's lists.
#pragma once

#include "kernels/histfactory/device_morphing.h"
#include "kernels/histfactory/formulas.h"

namespace dualmode::histfactory::DM_BUILD {

template <class T>
struct DeviceSweep {
  const WholeTable &t;
  const Team team;
  // The parameters, which the caller fills in; then 1, the derived and the blocks.
  T *source = nullptr;
  T *adjoint = nullptr;
  T *term = nullptr;  // the rates; the caller replaces them by their adjoints before going backward
  T *basis = nullptr;  // and then its adjoint
  T *cell = nullptr;   // what the factors multiply
  T *panel_adjoint = nullptr, *quad_adjoint = nullptr;
  T *cell_adjoint = nullptr;  // only if there are morphs
  DeviceMorphs<T> morphs{};
  DeviceEnds<T> ends{};

  DM_INLINE void lay_out(Room &room) {
    room.take(source, t.sources());
    room.take(adjoint, t.sources());
    room.take(term, kLanes * t.terms());
    room.take(basis, t.bases());
    room.take(cell, kLanes * t.cells);
    room.take(panel_adjoint, kPanel * t.panels);
    room.take(quad_adjoint, kLanes * t.quads);
    room.take(cell_adjoint, t.morphs ? kLanes * t.cells : 0);
    morphs.lay_out(t, room);
    ends.lay_out(t, room);
  }

  // Where the cells are summed.
  DM_INLINE T *totals() const { return t.ends ? ends.totals : term; }

  static constexpr uint32_t kNone = ~uint32_t{0};

  DM_INLINE static T constant(double x) {
    T number;
    set(number, x);
    return number;
  }

  // One lane of a block, without the entry `skipped`.
  DM_INLINE T block(uint32_t b, uint32_t lane, uint32_t skipped = kNone) const {
    T product = constant(1), exponent{};
    for_members(t.block_norms, b, [&](size_t e) {
      if (e == skipped) return;
      const T a = source[t.norm_par[t.norm_column[e]]];
      if (is_polynomial(t.normsys_code, plain(a))) {
        const auto f = sextic(coefficients_of(t, e) + lane, plain(a));
        product = product * chain(a, f.value, f.slope, f.curvature);
      } else {
        exponent += a * log_slopes(t, plain(a))[kLanes * e + lane];
      }
    });
    return product * exp(exponent);
  }

  // The product of one lane of a cell's factors, without the entry `skipped`.
  DM_INLINE T factors(uint32_t c, uint32_t lane, uint32_t skipped = kNone) const {
    T product = constant(1);
    for (uint32_t e = t.factor_start[c], end = t.factor_start[c + 1]; e < end; ++e)
      if (e != skipped) product = product * source[t.quad_source[kLanes * t.factor_quad[e] + lane]];
    return product;
  }

  // Where a shift column's alpha is in `basis`. Its bend is kLanes further on.
  DM_INLINE static uint32_t alpha_of(uint32_t column) { return column + column / kLanes * kLanes; }

  // Starts and ends with all threads in step.
  DM_INLINE void forward() const {
    if (t.derived) {  // each step may need the last
      if (team.rank == 0) derive(t, source);
      sync(team);
    }
    each(team, kLanes * t.shift_columns, [&](uint32_t column) {
      const T a = source[t.shift_par[column]];
      const auto curve = bend(t.histosys_code, plain(a));
      basis[alpha_of(column)] = a;
      basis[alpha_of(column) + kLanes] = chain(a, curve.value, curve.slope, curve.curvature);
    });
    each(team, kLanes * t.cells, [&](uint32_t i) { set(cell[i], t.nominal[i]); });
    sync(team);

    // Panels and blocks share one step, so that few of either still keep the threads busy.
    constexpr int kWarp = 32;
    const uint32_t panel_lanes = (kPanel * t.panels + kWarp - 1) / kWarp * kWarp;
    each(team, panel_lanes + kLanes * t.blocks, [&](uint32_t i) {
      if (i >= panel_lanes) {
        i -= panel_lanes;
        source[t.first_block() + i] = block(i / kLanes, i % kLanes);
      } else if (i < kPanel * t.panels && t.panel_lane[i] < kLanes * t.cells) {
        T sum{};
        for (size_t e = t.panel_start[i / kPanel], end = t.panel_start[i / kPanel + 1]; e < end;
             ++e)
          sum += basis[t.shift_basis[e]] * t.shift[kPanel * e + i % kPanel];
        cell[t.panel_lane[i]] += sum;
      }
    });
    sync(team);

    if (t.morphs) morphs.apply(t, team, cell);

    each(team, kLanes * t.totals(), [&](uint32_t i) {
      const uint32_t lane = i % kLanes;
      T rate{};
      for_members(t.rate_cells, i / kLanes,
                  [&](uint32_t c) { rate += cell[kLanes * c + lane] * factors(c, lane); });
      totals()[i] = rate;
    });
    sync(team);
    if (t.ends) ends.apply(t, team, source, term);
  }

  // The adjoint of what the factors multiply, in one of the cells' lanes.
  DM_INLINE T pull_factors(uint32_t i) const {
    const uint32_t c = i / kLanes, lane = i % kLanes;
    return totals()[kLanes * t.cell_rate[c] + lane] * factors(c, lane);
  }

  // Sets `adjoint`. Starts and ends with all threads in step.
  DM_INLINE void backward() const {
    if (t.ends) ends.pull(t, team, term);
    if (t.morphs) {
      each(team, kLanes * t.cells, [&](uint32_t i) { cell_adjoint[i] = pull_factors(i); });
      sync(team);
      morphs.pull(t, team, cell, cell_adjoint);
    }
    each(team, kPanel * t.panels, [&](uint32_t i) {
      const uint32_t at = t.panel_lane[i];
      panel_adjoint[i] = at >= kLanes * t.cells ? T{}
                         : t.morphs             ? cell_adjoint[at]
                                                : pull_factors(at);
    });
    each(team, kLanes * t.quads, [&](uint32_t i) {
      const uint32_t lane = i % kLanes;
      T sum{};
      for_members(t.quad_factors, i / kLanes, [&](uint32_t e) {
        const uint32_t c = t.factor_cell[e];
        sum += totals()[kLanes * t.cell_rate[c] + lane] * cell[kLanes * c + lane] *
               factors(c, lane, e);
      });
      quad_adjoint[i] = sum;
    });
    sync(team);

    each(team, t.sources(), [&](uint32_t s) {
      T sum{};
      if (s != t.pars) for_members(t.source_lanes, s, [&](uint32_t i) { sum += quad_adjoint[i]; });
      adjoint[s] = sum;
    });
    each(team, t.bases(), [&](uint32_t j) {
      T sum{};
      for_members(t.basis_shifts, j, [&](size_t e) {
        const T *const weight = panel_adjoint + kPanel * t.shift_panel[e];
        for (int i = 0; i < kPanel; ++i) sum += weight[i] * t.shift[kPanel * e + i];
      });
      basis[j] = sum;
    });
    sync(team);

    // A parameter has one column of each kind at most, and padding is skipped, so no two threads
    // meet.
    each(team, kLanes * t.shift_columns, [&](uint32_t column) {
      const uint32_t par = t.shift_par[column];
      if (par == t.pars) return;
      const auto curve = bend(t.histosys_code, plain(source[par]));
      const T slope = chain(source[par], curve.slope, curve.curvature, 0.0);
      adjoint[par] += basis[alpha_of(column)] + basis[alpha_of(column) + kLanes] * slope;
    });
    sync(team);
    each(team, t.norm_columns, [&](uint32_t column) {
      if (t.norm_start[column] < t.norm_start[column + 1])
        adjoint[t.norm_par[column]] += pull_norms(column);
    });
    sync(team);
    if (t.ends) ends.add_to_pulls(t, team, adjoint);
    if (t.derived) {
      if (team.rank == 0) pull_derived(t, source, adjoint);
      sync(team);
    }
  }

  // The three kinds of column are those of norms.h.
  DM_INLINE T pull_norms(uint32_t column) const {
    const T a = source[t.norm_par[column]];
    T sum{};
    for (size_t e = t.norm_start[column], end = t.norm_start[column + 1]; e < end; ++e)
      for (uint32_t lane = 0; lane < kLanes; ++lane) {
        const size_t s = t.first_block() + kLanes * t.norm_block[e] + lane;
        if (!is_polynomial(t.normsys_code, plain(a))) {
          sum += adjoint[s] * source[s] * log_slopes(t, plain(a))[kLanes * e + lane];
          continue;
        }
        const auto f = sextic(coefficients_of(t, e) + lane, plain(a));
        if (t.norm_delicate[column]) {
          sum += adjoint[s] * block(t.norm_block[e], lane, e) * chain(a, f.slope, f.curvature, 0.0);
        } else {
          const auto log = logarithm(f);
          sum += adjoint[s] * source[s] * chain(a, log.slope, log.curvature, 0.0);
        }
      }
    return sum;
  }
};

}  // namespace dualmode::histfactory::DM_BUILD
