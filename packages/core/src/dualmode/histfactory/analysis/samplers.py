"""Runs a sampler for the command line and for scans, which always compute in float64."""

import warnings
from typing import TYPE_CHECKING

from dualmode.errors import ConvergenceWarning
from dualmode.histfactory.likelihood import Likelihood
from dualmode.sampling.diagnostics import concerns_of
from dualmode.sampling.registry import Sample, find_sampler
from dualmode.sampling.settings import Settings

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior


def ready_sampler(name: str) -> tuple[Sample, type[Likelihood]]:
    """The sampler, and the class of model to give it, with JAX set up if it may be used."""
    sampler = find_sampler(name)
    if name == "native":
        return sampler, Likelihood
    import jax

    from dualmode.histfactory.jax_model import Model
    from dualmode.sampling.caching import keep_compiled_code

    jax.config.update("jax_enable_x64", True)
    keep_compiled_code()
    return sampler, Model


def quietly(sampler: Sample, model: Likelihood, settings: Settings) -> tuple["Posterior", list[str]]:
    """The posterior, and the reasons to distrust it, which the caller reports in its own way."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        posterior = sampler(model, **settings.keywords())
    free = [name for name, is_held in zip(model.par_names, model.held, strict=True) if not is_held]
    return posterior, concerns_of(posterior, free, settings)
