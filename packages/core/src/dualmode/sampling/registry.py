"""Finds samplers through the entry-point group `dualmode.samplers`.

A sampler is a function `(model, **settings) -> posterior`, with the fields of `Settings` as keywords.
"""

from collections.abc import Callable
from importlib import metadata
from typing import Any

from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.likelihood import Likelihood

# From the root of a clone. These are hints for a missing sampler, not a list of the allowed ones.
_INSTALL = {
    "numpyro": "./packages/core ./packages/numpyro_plugin",
    "pymc": "./packages/core ./packages/pymc_plugin",
    "nutpie": "./packages/core './packages/pymc_plugin[nutpie]'",
    "blackjax": "'./packages/core[blackjax]'",
}


def ready_sampler(name: str) -> tuple[Callable[..., Any], type[Likelihood]]:
    """The sampler, and the class of model to give it, with JAX set up if it may be used."""
    sampler = find_sampler(name)
    if name == "native":
        return sampler, Likelihood
    import jax

    from dualmode.histfactory import Model
    from dualmode.sampling.caching import keep_compiled_code

    jax.config.update("jax_enable_x64", True)
    keep_compiled_code()
    return sampler, Model


def installed() -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group="dualmode.samplers")}


def default_sampler() -> str:
    """That of the first plugin that is installed."""
    return next((name for name in ("numpyro", "pymc") if name in installed()), "native")


def find_jax_runner(name: str) -> Callable[..., Any]:
    """A JAX sampler's `stages.MakeRunner`, with which another framework can run it on its own model."""
    find_sampler(name)
    return metadata.entry_points(group="dualmode.jax_runners")[name].load()


def find_sampler(name: str) -> Callable[..., Any]:
    points = installed()
    if name not in points and name not in _INSTALL:
        raise unknown_name("sampler", name, {**_INSTALL, **points})
    try:
        return points[name].load()
    except (KeyError, ModuleNotFoundError) as error:
        if name not in _INSTALL:
            raise InputError(f"the sampler {name!r} can't be loaded: {error}") from None
        raise InputError(
            f"the sampler {name!r} is not installed. In dualmode's folder, run: pip install {_INSTALL[name]}"
        ) from None
