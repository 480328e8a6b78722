// A view of a packed model. histfactory/kernel/table.py describes the layout and writes it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/inline.h"

namespace dualmode::histfactory {

constexpr int kPanel = 16;

// The kernels' options, in the order of table.Sizes. Counts from `shift_columns` to `ends` are of
// groups of four.
struct Sizes {
  int64_t pars, bins, data;
  int64_t normsys_code, histosys_code;
  int64_t norm_columns, factor_layers, panels, shifts;
  int64_t shift_columns, cells, blocks, quads, norms, factors, poissons, normals, morphs, ends;
  int64_t derived, sums;

  // Whether it has none of the stages that the dense Hessian doesn't know.
  DM_INLINE bool is_plain() const { return !morphs && !ends && !derived; }
  DM_INLINE size_t bases() const { return 2 * 4 * shift_columns; }  // alphas and bends
  DM_INLINE size_t rates() const { return (bins + 3) / 4; }
  DM_INLINE size_t terms() const { return rates() + poissons + normals; }
  DM_INLINE size_t totals() const { return rates() + ends; }   // of yields, and then of variances
  DM_INLINE size_t first_derived() const { return pars + 1; }  // after a constant 1
  DM_INLINE size_t first_block() const { return first_derived() + derived; }
  DM_INLINE size_t sources() const { return first_block() + 4 * blocks; }
};

enum NormsysCode : int64_t { kCode1, kCode4 };
enum HistosysCode : int64_t { kCode0, kCode2, kCode4p };

// In the order of model/formulas.py.
enum Operation : uint32_t {
  kConstant,
  kSum,
  kProduct,
  kGate,
  kPower,
  kExp,
  kLog,
  kSine,
  kCosine,
  kArcsine,
  kArctangent,
  kAbsolute,
  kParabolicBend,
  kSexticBend,
  kIsPositive,
  kOperations
};

// The entries that point to owner i are member[start[i]] to member[start[i + 1] - 1].
struct List {
  const uint32_t *start, *member;
};

struct Table : Sizes {
  const double *shift, *polynomial, *nominal, *up, *down, *scale, *arranged, *observed, *constant;
  const double *step_number, *morph_floor, *morph_gain, *morph_is_log, *end_floor;
  const uint32_t *step_operation, *step_source, *morph_cell, *morph_sum, *end_pull;
  const uint32_t *cell_rate, *shift_par, *shift_basis, *panel_start, *panel_lane, *norm_par,
      *norm_delicate, *norm_start, *norm_block, *quad_source, *factor_start, *factor_quad,
      *constraint_par, *term_datum;

  // Calls numbers(section, length) and indices(section, length, limit) in storage order.
  template <class Numbers, class Indices>
  DM_INLINE void visit(Numbers numbers, Indices indices) {
    numbers(shift, kPanel * shifts);
    numbers(polynomial, 6 * 4 * norms);
    numbers(nominal, 4 * cells);
    numbers(up, 4 * norms);
    numbers(down, 4 * norms);
    numbers(scale, 4 * (poissons + normals));
    numbers(arranged, 4 * terms());
    numbers(observed, data);
    numbers(constant, 2);
    numbers(step_number, derived);
    numbers(morph_floor, 4 * morphs);
    numbers(morph_gain, 4 * morphs);
    numbers(morph_is_log, 4 * morphs);
    numbers(end_floor, 4 * ends);
    indices(step_operation, derived, kOperations);
    indices(step_source, 2 * derived, first_block());
    indices(morph_cell, morphs, cells);
    indices(morph_sum, 4 * morphs, sums + 1);
    indices(end_pull, 4 * ends, pars + 1);
    indices(cell_rate, cells, totals());
    indices(shift_par, 4 * shift_columns, first_block());
    indices(shift_basis, shifts, bases());
    indices(panel_start, panels + 1, shifts + 1);
    indices(panel_lane, kPanel * panels, 4 * cells + 1);
    indices(norm_par, norm_columns, derived ? first_block() : pars);
    indices(norm_delicate, norm_columns, 2);
    indices(norm_start, norm_columns + 1, norms + 1);
    indices(norm_block, norms, blocks);
    indices(quad_source, 4 * quads, sources());
    indices(factor_start, cells + 1, factors + 1);
    indices(factor_quad, factors, quads);
    indices(constraint_par, 4 * (poissons + normals), pars + 1);
    indices(term_datum, 4 * terms(), data + 1);
  }
};

// With the sections that only the GPU reads.
struct WholeTable : Table {
  const uint32_t *shift_panel, *norm_column, *factor_cell;
  List rate_cells, basis_shifts, block_norms, quad_factors, source_lanes, sum_lanes;

  template <class Numbers, class Indices>
  DM_INLINE void visit(Numbers numbers, Indices indices) {
    Table::visit(numbers, indices);
    indices(shift_panel, shifts, panels);
    indices(norm_column, norms, norm_columns);
    indices(factor_cell, factors, cells);
    auto list = [&](List &list, size_t members, size_t owners) {
      indices(list.start, owners + 1, members + 1);
      indices(list.member, members, members);
    };
    list(rate_cells, cells, totals());
    list(basis_shifts, shifts, bases());
    list(block_norms, norms, blocks);
    list(quad_factors, factors, quads);
    list(source_lanes, 4 * quads, sources());
    list(sum_lanes, 4 * morphs, sums + 1);
  }
};

// Points a table's sections into its bytes, and calls check(section, length, limit) on each of
// indices.
template <class AnyTable, class Check>
DM_INLINE void locate(AnyTable &table, const void *bytes, Check check) {
  const char *next = static_cast<const char *>(bytes);
  table.visit(
      [&](const double *&section, size_t length) {
        section = reinterpret_cast<const double *>(next);
        next += length * sizeof(double);
      },
      [&](const uint32_t *&section, size_t length, size_t limit) {
        section = reinterpret_cast<const uint32_t *>(next);
        next += length * sizeof(uint32_t);
        check(section, length, limit);
      });
}

}  // namespace dualmode::histfactory
