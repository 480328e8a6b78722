// The dense Hessian, from the model's structure and with no pass per parameter:
//
//   H = J^T D J + sum over bins of w * (second derivative of the rate) + the constraints,
//
// where w and D are the first two derivatives of the Poisson terms. The cells are differentiated by
// their sources, with each block's factor F as a variable of its own, and then G = dF/dpars
// eliminates those. Every term is added to one of H's two mirror positions, so H = half + half^T.
#pragma once

#include "kernels/histfactory/likelihood.h"

namespace dualmode::histfactory::DM_BUILD {

struct Hessian {
  Likelihood<double> likelihood;
  const Table &t;
  size_t width = 0, span = 0;  // in vectors: of all parameters, and up to the last normsys one

  // Matrices with one row of `width` vectors per source, bin or block.
  Lanes *half, *jacobian, *block_slopes;
  double *by_block;  // d rate / d F: a row of all blocks per bin

  Lanes *ratio, *bent;     // per norm entry: f' / f and f'' / f
  Lanes *block_factor;     // F, with no factor of it exactly 0
  Lanes *others, *scaled;  // per factor entry, the cell's other factors; per cell, all of them
  Lanes *panel_slopes;     // a row per lane of one panel: d shift / d pars

  // The summands of `combine`. One with a weight of 0 isn't counted, so the next overwrites it.
  struct Row {
    double weight;
    const Lanes *row;
  };
  Row *rows;

  Hessian(const Table &table, Variant variant) : likelihood(table, variant), t(table) {}

  void lay_out(Arena &arena) {
    likelihood.lay_out(arena);
    width = (t.pars + kLanes) / kLanes;  // with a column for the constant 1, which is ignored
    const size_t bins = kLanes * t.rates(), blocks = kLanes * t.blocks;
    arena.take(half, t.sources() * width);
    arena.take(jacobian, bins * width);
    arena.take(block_slopes, blocks * width);
    arena.take(by_block, bins * blocks);
    arena.take(ratio, t.norms);
    arena.take(bent, t.norms);
    arena.take(block_factor, t.blocks);
    arena.take(others, t.factors);
    arena.take(scaled, t.cells);
    arena.take(panel_slopes, kPanel * width);
    arena.take(rows, bins + blocks + kLanes * t.norms);
  }

  double &at(Lanes *matrix, size_t row, size_t column) const {
    return reinterpret_cast<double *>(matrix + row * width)[column];
  }

  // After likelihood.forward, with kSave.
  void compute() {
    likelihood.backward();
    const size_t bins = kLanes * t.rates(), blocks = kLanes * t.blocks;
    clear(half, t.sources() * width);
    clear(jacobian, bins * width);
    clear(block_slopes, blocks * width);
    clear(by_block, bins * blocks);
    pair_factors();
    pair_shifts_with_factors();
    differentiate_blocks();
    eliminate_blocks();
    add_terms();
  }

  template <class Real>
  void write(Real *out) const {
    const size_t n = t.pars, stride = kLanes * width;
    const double *a = reinterpret_cast<const double *>(half);
    for (size_t strip = 0; strip < n; strip += 8)  // a cache line of each mirrored row at a time
      for (size_t j = 0; j < n; ++j)
        for (size_t i = strip; i < strip + 8 && i < n; ++i)
          out[j * n + i] = a[i * stride + j] + a[j * stride + i];
  }

  // out += sum of weight * row, over the first `length` vectors, in tiles that stay in registers.
  template <int kTile = 8>
  DM_INLINE void combine(Lanes *out, size_t count, size_t length, size_t from = 0) const {
    for (; from + kTile <= length; from += kTile) {
      Lanes sums[kTile];
      for (int k = 0; k < kTile; ++k) sums[k] = out[from + k];
      for (const Row *r = rows; r < rows + count; ++r)
        for (int k = 0; k < kTile; ++k)
          sums[k] = fused(splat(r->weight), r->row[from + k], sums[k]);
      for (int k = 0; k < kTile; ++k) out[from + k] = sums[k];
    }
    if constexpr (kTile > 1) combine<kTile / 2>(out, count, length, from);
  }

  void add_to_jacobian(size_t bin, size_t source, double slope) {
    if (source < t.first_block())
      at(jacobian, bin, source) += slope;
    else
      by_block[bin * kLanes * t.blocks + source - t.first_block()] += slope;
  }

  // A cell is (nominal + shifts) times its factors. The sweep's prefixes hold the first of those
  // times the earlier factors.
  void pair_factors() {
    const Sweep<double> &s = likelihood.sweep;
    for (int64_t c = 0; c < t.cells; ++c) {
      const int64_t first = t.factor_start[c], end = t.factor_start[c + 1];
      scaled[c] = splat(1.0);
      for (int64_t e = first; e < end; ++e) {
        others[e] = scaled[c];
        scaled[c] *= s.quad[t.factor_quad[e]];
      }
      Lanes later = splat(1.0);
      for (int64_t e = end - 1; e >= first; --e) {
        const uint32_t *own = t.quad_source + kLanes * t.factor_quad[e];
        const Lanes slope = s.prefix[e] * later;
        for (int i = 0; i < kLanes; ++i)
          add_to_jacobian(kLanes * t.cell_rate[c] + i, own[i], slope[i]);
        Lanes rest = s.term[t.cell_rate[c]] * later;
        others[e] *= rest;  // now with the bin's weight w
        for (int64_t m = e - 1; m >= first; --m) {
          const uint32_t *earlier = t.quad_source + kLanes * t.factor_quad[m];
          const Lanes mixed = s.prefix[m] * rest;
          for (int i = 0; i < kLanes; ++i) {
            const size_t low = own[i] < earlier[i] ? own[i] : earlier[i];  // at most one is a block
            if (low < t.first_block()) at(half, size_t{own[i]} + earlier[i] - low, low) += mixed[i];
          }
          rest *= s.quad[t.factor_quad[m]];
        }
        later *= s.quad[t.factor_quad[e]];
      }
    }
  }

  void pair_shifts_with_factors() {
    const Sweep<double> &s = likelihood.sweep;
    size_t length = 0;  // in vectors, up to the last histosys parameter
    for (int64_t column = 0; column < kLanes * t.shift_columns; ++column) {
      const size_t par = t.shift_par[column];
      const size_t bend_basis = column + (column / kLanes + 1) * kLanes;
      if (par == size_t(t.pars)) continue;
      if (par / kLanes >= length) length = par / kLanes + 1;
      at(half, par, par) +=
          s.basis_adjoint[bend_basis] * bend(t.histosys_code, s.source[par]).curvature / 2;
    }
    for (int64_t panel = 0; panel < t.panels; ++panel) {
      for (int i = 0; i < kPanel; ++i) clear(panel_slopes + i * width, length);
      for (size_t e = t.panel_start[panel]; e < t.panel_start[panel + 1]; ++e) {
        const size_t basis = t.shift_basis[e];
        const size_t column = basis / (2 * kLanes) * kLanes + basis % kLanes;
        const bool is_bend = basis / kLanes % 2;
        const double slope = is_bend ? lane_at(s.bend_slope, column) : 1;
        double *const to = &at(panel_slopes, 0, t.shift_par[column]);
        for (size_t i = 0, row = kLanes * width; i < kPanel; ++i)
          to[i * row] = fused(slope, t.shift[kPanel * e + i], to[i * row]);
      }
      for (int i = 0; i < kPanel; ++i) {
        const size_t lane = t.panel_lane[kPanel * panel + i], c = lane / kLanes, l = lane % kLanes;
        if (c == size_t(t.cells)) continue;
        auto add = [from = panel_slopes + i * width, length](Lanes *row, double weight) {
          for (size_t v = 0; v < length; ++v) row[v] = fused(splat(weight), from[v], row[v]);
        };
        add(jacobian + (kLanes * t.cell_rate[c] + l) * width, scaled[c][l]);
        for (size_t f = t.factor_start[c]; f < t.factor_start[c + 1]; ++f)
          if (const size_t source = t.quad_source[kLanes * t.factor_quad[f] + l];
              source != size_t(t.pars))
            add(half + source * width, others[f][l]);
      }
    }
  }

  // For F = prod f: dF/di = F ratio_i, d2F/di dj = F ratio_i ratio_j and d2F/di2 = F bent_i. None
  // of these cancels, however small a factor is, so one that is exactly 0 can stand as 2^-200.
  void differentiate_blocks() {
    const Sweep<double> &s = likelihood.sweep;
    span = 0;
    for (int64_t b = 0; b < t.blocks; ++b) block_factor[b] = s.norms.growth[b];
    for_each_norm([&](size_t par, size_t e, bool delicate) {
      const double alpha = s.source[par];
      if (par / kLanes >= span) span = par / kLanes + 1;
      if (is_polynomial(t.normsys_code, alpha)) {
        const auto f = sextic(coefficients_of(t, e), splat(alpha));
        const Lanes value = select(f.value == 0, splat(0x1p-200), f.value), inverse = 1 / value;
        if (delicate) block_factor[t.norm_block[e]] *= value;
        ratio[e] = f.slope * inverse;
        bent[e] = f.curvature * inverse;
      } else {
        ratio[e] = lanes(log_slopes(t, alpha))[e];
        bent[e] = ratio[e] * ratio[e];
      }
    });
    for_each_norm([&](size_t par, size_t e, bool) {
      for (int i = 0; i < kLanes; ++i) {
        const size_t block = kLanes * t.norm_block[e] + i;
        at(block_slopes, block, par) = block_factor[t.norm_block[e]][i] * ratio[e][i];
      }
    });
  }

  template <class Visit>
  DM_INLINE void for_each_norm(Visit visit) const {
    for (int64_t column = 0; column < t.norm_columns; ++column)
      for (size_t e = t.norm_start[column]; e < t.norm_start[column + 1]; ++e)
        visit(t.norm_par[column], e, t.norm_delicate[column]);
  }

  // Row F of `half` holds the derivatives by F and a parameter. With half of F's own curvature
  // added to it, G^T times those rows is all that the blocks contribute. The diagonal is done
  // apart.
  void eliminate_blocks() {
    const size_t first = t.first_block(), blocks = kLanes * t.blocks;
    const double *weight = likelihood.sweep.adjoint + first;
    for_each_norm([&](size_t par, size_t e, bool) {
      for (int i = 0; i < kLanes; ++i) {
        const size_t block = kLanes * t.norm_block[e] + i;
        double &mixed = at(half, first + block, par);
        at(half, par, par) += block_factor[t.norm_block[e]][i] *
                              (ratio[e][i] * mixed + weight[block] * bent[e][i] / 2);
        mixed += weight[block] * ratio[e][i] / 2;
      }
    });
    for (int64_t column = 0; column < t.norm_columns; ++column) {
      const size_t par = t.norm_par[column];
      size_t count = 0;
      for (size_t e = t.norm_start[column]; e < t.norm_start[column + 1]; ++e)
        for (size_t block = kLanes * t.norm_block[e], i = 0; i < kLanes; ++i, ++block) {
          rows[count] = {at(block_slopes, block, par), half + (first + block) * width};
          count += rows[count].weight != 0;
        }
      const double diagonal = at(half, par, par);
      combine(half + par * width, count, width);
      at(half, par, par) = diagonal;
    }
    for (int64_t bin = 0; bin < t.bins; ++bin) {
      size_t count = 0;
      for (size_t block = 0; block < blocks; ++block) {
        rows[count] = {by_block[bin * blocks + block], block_slopes + block * width};
        count += rows[count].weight != 0;
      }
      combine(jacobian + bin * width, count, span);
    }
  }

  // The second derivative of a term by its mean.
  double curvature(size_t term) const {
    if (term >= kLanes * likelihood.data.poissons()) return -t.scale[term - kLanes * t.rates()];
    if (likelihood.gives(term)) return likelihood.relaxed(term).by_rate().curvature;
    const double n = likelihood.data.arranged[term], mean = likelihood.mean_of(term);
    if (term < kLanes * t.rates() && is_continued(n, mean, likelihood.variant))
      return continued_term(n, mean, likelihood.variant).curvature;
    return n == 0 ? 0 : -n / mean / mean;
  }

  // The slope of a constraint's mean by its parameter.
  double constraint_slope(size_t term) const {
    return term < kLanes * likelihood.data.poissons() ? t.scale[term - kLanes * t.rates()] : 1;
  }

  // J^T D J below the diagonal, and half of it in the 4 x 4 squares on the diagonal.
  void add_terms() {
    double *bin_curvature = reinterpret_cast<double *>(likelihood.sweep.term);
    for (int64_t bin = 0; bin < t.bins; ++bin) bin_curvature[bin] = curvature(bin);
    for (int64_t par = 0; par < t.pars; ++par) {
      size_t count = 0;
      for (int64_t bin = 0; bin < t.bins; ++bin) {
        rows[count] = {bin_curvature[bin] * at(jacobian, bin, par), jacobian + bin * width};
        count += rows[count].weight != 0;
      }
      Lanes *out = half + par * width, square{};
      combine(out, count, par / kLanes);
      for (size_t r = 0; r < count; ++r)
        square = fused(splat(rows[r].weight), rows[r].row[par / kLanes], square);
      out[par / kLanes] += square / 2;
    }
    for (size_t first = kLanes * t.rates(), i = first; i < kLanes * likelihood.data.terms(); ++i) {
      const size_t par = t.constraint_par[i - first];
      at(half, par, par) += curvature(i) * constraint_slope(i) * constraint_slope(i) / 2;
    }
  }

  // Calls visit(par, slope) for the parameters that a term's mean depends on.
  template <class Visit>
  void for_each_slope(size_t term, Visit visit) const {
    const size_t first = kLanes * t.rates();
    if (term < first)
      for (int64_t par = 0; par < t.pars; ++par) visit(par, at(jacobian, term, par));
    else if (t.constraint_par[term - first] < t.pars)
      visit(t.constraint_par[term - first], constraint_slope(term));
  }
};

}  // namespace dualmode::histfactory::DM_BUILD
