"""Runs a sampler for the command line and for scans, which always compute in float64."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

from dualmode.errors import ConvergenceWarning
from dualmode.histfactory.likelihood import Likelihood
from dualmode.sampling.nuts import entry as native
from dualmode.sampling.registry import find_sampler
from dualmode.sampling.sampled import Sampled
from dualmode.sampling.settings import Settings

Draw: TypeAlias = Callable[[Likelihood, Settings], Sampled]


def ready_sampler(name: str) -> tuple[Draw, type[Likelihood]]:
    """The sampler, and the class of model to give it, with JAX set up if it may be used."""
    if name == "native":
        return native.run, Likelihood
    sample = find_sampler(name)
    import jax

    from dualmode.histfactory.jax_model import Model
    from dualmode.sampling.caching import keep_compiled_code

    jax.config.update("jax_enable_x64", True)
    keep_compiled_code()

    def draw(model: Likelihood, settings: Settings) -> Sampled:
        free = [name for name, is_held in zip(model.par_names, model.held, strict=True) if not is_held]
        return Sampled.of(sample(model, **settings.keywords()), free, settings)

    return draw, Model


def quietly(draw: Draw, model: Likelihood, settings: Settings) -> Sampled:
    """Without warnings of its concerns, which the caller reports in its own way."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return draw(model, settings)
