// A view of a packed model. dualmode/histfactory/table.py describes the layout and writes it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dualmode::histfactory {

// The kernels' options, in the order of table.Sizes. Counts from `cells` on are of groups of four.
struct Sizes {
  int64_t pars, bins, data;
  int64_t normsys_code, histosys_code;
  int64_t shift_columns, norm_columns, factor_layers;
  int64_t cells, blocks, quads, shifts, norms, factors, poissons, normals;

  size_t rates() const { return (bins + 3) / 4; }
  size_t terms() const { return rates() + poissons + normals; }
  size_t first_block() const { return pars + 1; }  // after the parameters and a constant 1
  size_t sources() const { return first_block() + 4 * blocks; }
};

enum NormsysCode : int64_t { kCode1, kCode4 };
enum HistosysCode : int64_t { kCode0, kCode2, kCode4p };

struct Table : Sizes {
  const double *nominal, *shift, *polynomial, *up, *down, *scale, *arranged, *observed, *constant;
  const uint32_t *cell_rate, *shift_par, *shift_start, *shift_cell, *norm_par, *norm_start,
      *norm_block, *quad_source, *factor_cell, *factor_quad, *factor_layer, *constraint_par,
      *term_datum;

  // Calls numbers(section, length) and indices(section, length, limit[, used]) in storage order.
  template <class Numbers, class Indices>
  void visit(Numbers numbers, Indices indices) {
    numbers(nominal, 4 * cells);
    numbers(shift, 8 * shifts);
    numbers(polynomial, 24 * norms);
    numbers(up, 4 * norms);
    numbers(down, 4 * norms);
    numbers(scale, 4 * (poissons + normals));
    numbers(arranged, 4 * terms());
    numbers(observed, data);
    numbers(constant, 2);
    indices(cell_rate, cells, rates());
    indices(shift_par, shift_columns, pars);
    indices(shift_start, shift_columns + 1, shifts + 1);
    indices(shift_cell, shifts, cells);
    indices(norm_par, norm_columns, pars);
    indices(norm_start, norm_columns + 1, norms + 1);
    indices(norm_block, norms, blocks);
    indices(quad_source, 4 * quads, sources());
    indices(factor_cell, factors, cells);
    indices(factor_quad, factors, quads);
    indices(factor_layer, factors, 0, false);  // for the jax.numpy reference only
    indices(constraint_par, 4 * (poissons + normals), pars + 1);
    indices(term_datum, 4 * terms(), data + 1);
  }
};

}  // namespace dualmode::histfactory
