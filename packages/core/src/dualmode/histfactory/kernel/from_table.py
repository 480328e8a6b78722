"""The kernels in `jax.numpy`, from the same table, for devices that have no native code."""

import functools
import math
from collections.abc import Sequence
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from dualmode.histfactory.kernel.curves import ScalingCurves, bend
from dualmode.histfactory.kernel.table import LANES, SCALING_CODES, SHIFT_CODES, Sizes
from dualmode.histfactory.model.formulas import Operation, operate
from dualmode.histfactory.model.poisson import log_poisson
from dualmode.histfactory.model.walls import Walls

Table = SimpleNamespace
"""An array for each of `Sizes.sections`."""


def yields(options: Sequence[int], pars: jax.Array, packed: jax.Array) -> list[jax.Array]:
    sizes = Sizes(*options)
    return [_rates(sizes, _unpack(sizes, packed), _widest(pars))[: sizes.bins].astype(pars.dtype)]


def logpdf(options: Sequence[int], pars: jax.Array, packed: jax.Array, data: jax.Array) -> list[jax.Array]:
    *lengths, variant = options
    walls, constrained = divmod(variant, 2)
    sizes = Sizes(*lengths)
    table, theta = _unpack(sizes, packed), _widest(pars)
    by_term = _widest(data).at[table.term_datum.ravel()].get(mode="fill", fill_value=0)
    counts, poisson_aux, normal_aux = jnp.split(by_term, np.cumsum([sizes.rates, sizes.poissons]) * LANES)
    rates = _rates(sizes, table, theta)
    total = Walls.decode(walls).log_terms(counts, rates, jnp, jax.lax.lgamma).sum()
    if constrained:
        gamma, mean = jnp.split(jnp.append(theta, 1)[table.constraint_par.ravel()], [sizes.poissons * LANES])
        tau, precision = jnp.split(table.scale.ravel(), [sizes.poissons * LANES])
        normalisation = jnp.log(jnp.where(precision > 0, precision / (2 * math.pi), 1))
        total += log_poisson(poisson_aux, tau * gamma, jnp, jax.lax.lgamma).sum()
        total += (normalisation - precision * (mean - normal_aux) ** 2).sum() / 2
    return [jnp.where(total == -jnp.inf, -jnp.inf, total).astype(pars.dtype)]  # no slope where impossible


def _rates(sizes: Sizes, table: Table, pars: jax.Array) -> jax.Array:
    derived = _derived(sizes, table, pars)
    alpha = derived[table.shift_par]
    basis = jnp.stack([alpha, bend(SHIFT_CODES[sizes.histosys_code], alpha, jnp)], axis=1).ravel()
    panels = jax.ops.segment_sum(
        table.shift * basis[table.shift_basis, None], table.shift_panel, sizes.panels
    )
    cells = table.nominal.ravel().at[table.panel_lane].add(panels, mode="drop").reshape(-1, LANES)
    if sizes.morphs:
        cells = cells.at[table.morph_cell].set(_morphed(sizes, table, cells[table.morph_cell]))

    column = _owners(table.norm_start, sizes.norms)
    at_kink = table.polynomial.reshape(-1, LANES)[: sizes.norms]
    curves = ScalingCurves(table.up, table.down, at_kink, table.polynomial)
    norms = curves.at(SCALING_CODES[sizes.normsys_code], derived[table.norm_par[column], None], jnp)
    blocks = _products(jnp.asarray(norms), column, table.norm_block, (sizes.norm_columns, sizes.blocks))

    sources = jnp.concatenate([derived, blocks.ravel()])
    factors = sources[table.quad_source][table.factor_quad]
    cell = _owners(table.factor_start, sizes.factors)
    layer = jnp.arange(sizes.factors) - table.factor_start[cell]
    cells *= _products(factors, layer, cell, (sizes.factor_layers, sizes.cells))
    totals = jax.ops.segment_sum(cells, table.cell_rate, sizes.rates + sizes.ends)
    if not sizes.ends:
        return totals.ravel()
    sums, variances = jnp.split(totals, 2)
    errors = jnp.where(variances > 0, jnp.sqrt(jnp.where(variances > 0, variances, 1)), 0)
    return _floored(sums + derived[table.end_pull] * errors, table.end_floor).ravel()


def _derived(sizes: Sizes, table: Table, pars: jax.Array) -> jax.Array:
    """The sources before the blocks."""
    sources = jnp.concatenate([pars, jnp.ones(1 + sizes.derived, pars.dtype)])
    if not sizes.derived:
        return sources
    branches = [functools.partial(operate, each, xp=jnp) for each in Operation if each >= Operation.CONSTANT]

    def take_step(sources: jax.Array, i: jax.Array) -> tuple[jax.Array, None]:
        operands = sources[table.step_source[i]]
        value = jax.lax.switch(table.step_operation[i], branches, operands, table.step_number[i])
        return sources.at[sizes.pars + 1 + i].set(value), None

    return jax.lax.scan(take_step, sources, jnp.arange(sizes.derived))[0]


def _morphed(sizes: Sizes, table: Table, cells: jax.Array) -> jax.Array:
    is_log = table.morph_is_log != 0
    cells = _floored(jnp.where(is_log, jnp.exp(jnp.where(is_log, cells, 0)), cells), table.morph_floor)
    sums = jnp.zeros(sizes.sums + 1, cells.dtype).at[table.morph_sum].add(cells).at[-1].set(1)
    return cells * table.morph_gain / sums[table.morph_sum]


def _floored(x: jax.Array, floor: jax.Array) -> jax.Array:
    return jnp.where(x < floor, floor, x)


def _owners(starts: jax.Array, n_entries: int) -> jax.Array:
    """For each entry, which of the runs that begin at `starts` it is in."""
    return jnp.cumsum(jnp.zeros(n_entries, jnp.int32).at[starts[1:]].add(1, mode="drop"))


def _products(factors: jax.Array, layer: jax.Array, target: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """The product of each target's factors. `jnp.prod` differentiates without dividing."""
    return jnp.ones((*shape, LANES), factors.dtype).at[layer, target].set(factors).prod(axis=0)


def _widest(x: jax.Array) -> jax.Array:
    return x.astype(jax.dtypes.canonicalize_dtype(np.float64))


def _unpack(sizes: Sizes, packed: jax.Array) -> Table:
    sections, ranges = {}, sizes.byte_ranges()
    for name, (dtype, shape) in sizes.sections().items():
        raw = packed[ranges[name]].reshape(*shape, np.dtype(dtype).itemsize)
        sections[name] = _doubles(raw) if dtype is np.float64 else jax.lax.bitcast_convert_type(raw, np.int32)
    return Table(**sections)


def _doubles(raw: jax.Array) -> jax.Array:
    """Where JAX has no float64, the nearest float32 is put together from the bits."""
    if jax.dtypes.canonicalize_dtype(np.float64) == np.float64:
        return jax.lax.bitcast_convert_type(raw, np.float64)
    low, high = (jax.lax.bitcast_convert_type(half, np.uint32) for half in jnp.split(raw, 2, axis=-1))
    exponent = (high >> 20 & 0x7FF).astype(np.int32) - 1023
    mantissa = 1 + (high & 0xFFFFF) * 2.0**-20 + low * 2.0**-52
    return jnp.where(exponent < -126, 0, jnp.ldexp(jnp.where(high >> 31, -mantissa, mantissa), exponent))
