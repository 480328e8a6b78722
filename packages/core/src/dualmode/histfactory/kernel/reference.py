"""The neutral model's mathematics in plain `jax.numpy`: the definition that packer and kernels must meet."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

from dualmode.histfactory.kernel.curves import ScalingCurves, bend
from dualmode.histfactory.model.binned import BinnedModel, Sample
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
    channels = [jnp.stack([yields(sample, pars) for sample in channel.samples]) for channel in model.channels]
    return jnp.concatenate([samples.sum(0) for samples in channels])


def yields(sample: Sample, pars: jax.Array) -> jax.Array:
    """Modifiers with one interpolation are taken together, so that a large model still traces quickly."""
    total = jnp.asarray(sample.nominal, pars.dtype)
    for interpolation in sorted({shift.interpolation for shift in sample.shifts}):
        shifts = [shift for shift in sample.shifts if shift.interpolation is interpolation]
        alpha = pars[np.array([shift.parameter for shift in shifts])]
        up = np.array([shift.up for shift in shifts]) - sample.nominal
        down = np.array([shift.down for shift in shifts]) - sample.nominal
        total += alpha @ (up - down) / 2 + bend(interpolation, alpha, jnp) @ (up + down) / 2
    for interpolation in sorted({scaling.interpolation for scaling in sample.scalings}):
        scalings = [scaling for scaling in sample.scalings if scaling.interpolation is interpolation]
        alpha = pars[np.array([[scaling.parameter] for scaling in scalings])]
        curves = ScalingCurves.through(np.array([[[scaling.up], [scaling.down]] for scaling in scalings]))
        total *= curves.at(interpolation, alpha, jnp).prod()
    for factor in sample.factors:
        total *= pars[factor]
    return total
