"""Gets a sampler ready for the command line and for scans, which always compute in float64."""

from dualmode.histfactory.likelihood import Likelihood
from dualmode.sampling.registry import Sample, find_sampler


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
