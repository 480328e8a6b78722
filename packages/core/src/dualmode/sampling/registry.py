"""Finds samplers through the entry-point group `dualmode.samplers`.

A sampler is a function `(model, **settings) -> posterior`, with the fields of `Settings` as keywords.
"""

from collections.abc import Callable
from importlib import metadata
from typing import TYPE_CHECKING, TypeAlias

from dualmode.errors import InputError, unknown_name

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior
    from dualmode.sampling.stages import MakeRunner

Sample: TypeAlias = Callable[..., "Posterior"]

# From the root of a clone. These are hints for a missing sampler, not a list of the allowed ones.
_INSTALL = {
    "numpyro": "./packages/core ./packages/numpyro_plugin",
    "pymc": "./packages/core ./packages/pymc_plugin",
    "nutpie": "./packages/core './packages/pymc_plugin[nutpie]'",
    "blackjax": "'./packages/core[blackjax]'",
}


def installed() -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group="dualmode.samplers")}


def default_sampler(chain_method: str | None = None) -> str:
    """The fastest and most robust one, unless the chains are to be vectorised, which it can't do."""
    return "numpyro" if chain_method == "vectorized" else "native"


def find_jax_runner(name: str) -> "MakeRunner":
    """Returns a JAX sampler's maker of runners, with which another framework can run it on its own model."""
    find_sampler(name)
    return metadata.entry_points(group="dualmode.jax_runners")[name].load()


def find_sampler(name: str) -> Sample:
    """Returns the `sample` function of the sampler with this name.

    If there is none, an `InputError` says how to install it, or which names there are.
    """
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
