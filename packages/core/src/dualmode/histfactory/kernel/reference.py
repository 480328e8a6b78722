"""The neutral model's mathematics in plain `jax.numpy`: the definition that packer and kernels must meet."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

from dualmode.histfactory.kernel.curves import ScalingCurves, bend
from dualmode.histfactory.model.binned import NONE, BinnedModel, Channel, Sample, Scaling, Shift
from dualmode.histfactory.model.poisson import log_poisson


def logpdf(model: BinnedModel, pars: jax.Array, data: jax.Array) -> jax.Array:
    """The Poisson terms of the bins, the constraints, and any priors."""
    counts, auxdata = jnp.split(jnp.asarray(data), [model.n_bins])
    total = log_poisson(counts, rates(model, pars), jnp, jax.lax.lgamma).sum()
    terms = model.parameters.constraints
    is_poisson = np.array([term.kind == "poisson" for term in terms], bool)
    expected = pars[np.array([term.index for term in terms], int)] * np.array([term.factor for term in terms])
    widths = np.array([term.width for term in terms])
    total += log_poisson(auxdata[is_poisson], expected[is_poisson], jnp, jax.lax.lgamma).sum()
    total += stats.norm.logpdf(auxdata, expected, widths)[~is_poisson].sum()
    for parameters, prior in model.priors:
        total += prior.log_density(pars[np.array(parameters)], jnp).sum()
    return jnp.asarray(total)


def rates(model: BinnedModel, pars: jax.Array) -> jax.Array:
    """One per bin."""
    return jnp.concatenate([_channel_rates(channel, pars) for channel in model.channels])


def _channel_rates(channel: Channel, pars: jax.Array) -> jax.Array:
    total = jnp.stack([yields(sample, pars) for sample in channel.samples]).sum(0)
    if channel.pooled_errors is not None:
        errors = [each.errors.sizes * _factors(each, pars) for each in channel.samples if each.errors]
        is_pooled = channel.pooled_errors != NONE
        variance = jnp.where(is_pooled, (jnp.stack(errors) ** 2).sum(0), 1)
        total += jnp.where(is_pooled, pars[channel.pooled_errors], 0) * jnp.sqrt(variance)
    return jnp.where(total < channel.floor, channel.floor, total)


def yields(sample: Sample, pars: jax.Array) -> jax.Array:
    total = _morphed(sample, pars)
    if errors := sample.errors:
        total *= jnp.where(errors.counted == NONE, 1, pars[errors.counted] / errors.events)
        total += jnp.where(errors.added == NONE, 0, pars[errors.added] * errors.sizes)
    return total * _factors(sample, pars)


def _morphed(sample: Sample, pars: jax.Array) -> jax.Array:
    """Modifiers with one interpolation are taken together, so that a large model still traces quickly."""
    nominal, all_shifts = sample.linear_templates()
    total = jnp.asarray(nominal, pars.dtype)
    for interpolation in sorted({shift.interpolation for shift in all_shifts}):
        shifts = [shift for shift in all_shifts if shift.interpolation is interpolation]
        alpha = _arguments(shifts, pars)
        up = np.array([shift.up for shift in shifts]) - nominal
        down = np.array([shift.down for shift in shifts]) - nominal
        total += alpha @ (up - down) / 2 + bend(interpolation, alpha, jnp) @ (up + down) / 2
    if morph := sample.morph:
        total = jnp.exp(total) if morph.is_logarithmic else total
        total = jnp.where(total < morph.floor, morph.floor, total)
        if morph.keeps_total:
            total *= sum(sample.nominal) / total.sum()
    return total


def _factors(sample: Sample, pars: jax.Array) -> jax.Array:
    total = jnp.ones((), pars.dtype)
    for interpolation in sorted({scaling.interpolation for scaling in sample.scalings}):
        scalings = [scaling for scaling in sample.scalings if scaling.interpolation is interpolation]
        curves = ScalingCurves.through(np.array([[[scaling.up], [scaling.down]] for scaling in scalings]))
        total *= curves.at(interpolation, _arguments(scalings, pars)[:, None], jnp).prod()
    for factor in sample.factors:
        total *= pars[factor]
    for formula in sample.formulas:
        total *= formula.at(pars, jnp)
    return total


def _arguments(modifiers: Sequence[Shift | Scaling], pars: jax.Array) -> jax.Array:
    if any(each.through for each in modifiers):
        return jnp.stack([each.argument.at(pars, jnp) for each in modifiers])
    return pars[np.array([each.parameter for each in modifiers])]
