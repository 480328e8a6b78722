"""The kernels in plain `jax.numpy`: their definition, and what runs where there is no native code."""

import math
from collections.abc import Sequence
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from dualmode.histfactory.kernel.table import LANES, Sizes
from dualmode.histfactory.model import poisson
from dualmode.histfactory.model.binned import HISTOSYS_CODES, NORMSYS_CODES


def yields(options: Sequence[int], pars: jax.Array, table: jax.Array) -> list[jax.Array]:
    sizes = Sizes(*options)
    return [_rates(sizes, _unpack(sizes, table), _widest(pars))[: sizes.bins].astype(pars.dtype)]


def logpdf(options: Sequence[int], pars: jax.Array, table: jax.Array, data: jax.Array) -> list[jax.Array]:
    sizes, constrained = Sizes(*options[:-1]), options[-1]
    t, theta = _unpack(sizes, table), _widest(pars)
    n = _widest(data).at[t.term_datum.ravel()].get(mode="fill", fill_value=0)
    counts, poisson_aux, normal_aux = jnp.split(n, np.cumsum([sizes.rates, sizes.poissons]) * LANES)
    total = _poisson(counts, _rates(sizes, t, theta)).sum()
    if constrained:
        gamma, mean = jnp.split(jnp.append(theta, 1)[t.constraint_par.ravel()], [sizes.poissons * LANES])
        tau, precision = jnp.split(t.scale.ravel(), [sizes.poissons * LANES])
        normalisation = jnp.log(jnp.where(precision > 0, precision / (2 * math.pi), 1))
        total += _poisson(poisson_aux, tau * gamma).sum()
        total += (normalisation - precision * (mean - normal_aux) ** 2).sum() / 2
    return [jnp.where(total == -jnp.inf, -jnp.inf, total).astype(pars.dtype)]  # no slope where impossible


def _poisson(n: jax.Array, rate: jax.Array) -> jax.Array:
    return poisson.log_density(n, rate, jnp, jax.lax.lgamma)


def _rates(sizes: Sizes, t: SimpleNamespace, pars: jax.Array) -> jax.Array:
    alpha = jnp.append(pars, 1)[t.shift_par]
    basis = jnp.stack([alpha, _bend(HISTOSYS_CODES[sizes.histosys_code], alpha)], axis=1).ravel()
    panels = jax.ops.segment_sum(t.shift * basis[t.shift_basis, None], t.shift_panel, sizes.panels)
    cells = t.nominal.ravel().at[t.panel_lane].add(panels, mode="drop").reshape(-1, LANES)

    column = _columns(t.norm_start, sizes.norms)
    norms = _normsys(NORMSYS_CODES[sizes.normsys_code], t, pars[t.norm_par[column], None])
    blocks = _products(norms, column, t.norm_block, (sizes.norm_columns, sizes.blocks))

    sources = jnp.concatenate([pars, jnp.ones(1, pars.dtype), blocks.ravel()])
    factors = sources[t.quad_source][t.factor_quad]
    cell = _columns(t.factor_start, sizes.factors)
    cells *= _products(
        factors, jnp.arange(sizes.factors) - t.factor_start[cell], cell, (sizes.factor_layers, sizes.cells)
    )
    return jax.ops.segment_sum(cells, t.cell_rate, sizes.rates).ravel()


def _bend(code: str, a: jax.Array) -> jax.Array:
    size = jnp.where(a > 0, a, -a)
    if code == "code2":
        return jnp.where(size <= 1, a**2, 2 * size - 1)
    if code == "code4p":
        return jnp.where(size < 1, a**2 * (15 - 10 * a**2 + 3 * a**4) / 8, size)
    return size


def _normsys(code: str, t: SimpleNamespace, a: jax.Array) -> jax.Array:
    if code == "code1":
        at_kink = t.polynomial.reshape(-1, LANES)[: len(a)]
        return jnp.exp(a * jnp.where(a > 0, t.up, jnp.where(a < 0, t.down, at_kink)))
    sextic = 1 + sum(t.polynomial[:, k] * a ** (k + 1) for k in range(6))
    return jnp.where(jnp.abs(a) < 1, sextic, jnp.exp(a * jnp.where(a > 0, t.up, t.down)))


def _columns(starts: jax.Array, n_entries: int) -> jax.Array:
    return jnp.cumsum(jnp.zeros(n_entries, jnp.int32).at[starts[1:]].add(1, mode="drop"))


def _products(factors: jax.Array, layer: jax.Array, target: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """The product of each target's factors. `jnp.prod` differentiates without dividing."""
    return jnp.ones((*shape, LANES), factors.dtype).at[layer, target].set(factors).prod(axis=0)


def _widest(x: jax.Array) -> jax.Array:
    return x.astype(jax.dtypes.canonicalize_dtype(np.float64))


def _unpack(sizes: Sizes, table: jax.Array) -> SimpleNamespace:
    sections, ranges = {}, sizes.byte_ranges()
    for name, (dtype, shape) in sizes.sections().items():
        raw = table[ranges[name]].reshape(*shape, np.dtype(dtype).itemsize)
        sections[name] = _doubles(raw) if dtype is np.float64 else jax.lax.bitcast_convert_type(raw, np.int32)
    return SimpleNamespace(**sections)


def _doubles(raw: jax.Array) -> jax.Array:
    if jax.dtypes.canonicalize_dtype(np.float64) == np.float64:
        return jax.lax.bitcast_convert_type(raw, np.float64)
    low, high = (jax.lax.bitcast_convert_type(half, np.uint32) for half in jnp.split(raw, 2, axis=-1))
    exponent = (high >> 20 & 0x7FF).astype(np.int32) - 1023
    mantissa = 1 + (high & 0xFFFFF) * 2.0**-20 + low * 2.0**-52
    return jnp.where(exponent < -126, 0, jnp.ldexp(jnp.where(high >> 31, -mantissa, mantissa), exponent))
