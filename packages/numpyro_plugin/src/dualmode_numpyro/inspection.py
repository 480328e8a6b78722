"""What a sampler needs to know of a NumPyro model's sites."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import Distribution, ExpandedDistribution
from numpyro.infer import init_to_uniform, init_to_value
from numpyro.infer.util import ModelInfo, initialize_model

from dualmode.plugin import InputError, Settings, unknown_name

Site = dict[str, Any]


class Sites:
    """A model that takes no arguments, with one trace of it."""

    def __init__(self, model: Callable[[], object]) -> None:
        self.model = model
        started = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_uniform)
        trace = handlers.trace(started).get_trace()
        self.trace: dict[str, Site] = {
            name: site
            for name, site in trace.items()
            if site["type"] in ("sample", "deterministic") and not _is_factor(site)
        }
        if not self.latent:
            raise InputError("NUTS can't sample this model, because it has no continuous latent site")

    @functools.cached_property
    def observed(self) -> dict[str, ArrayLike]:
        return {name: site["value"] for name, site in self.trace.items() if site.get("is_observed")}

    @functools.cached_property
    def recorded(self) -> list[str]:
        """The latent and deterministic sites."""
        return [name for name in self.trace if name not in self.observed]

    @functools.cached_property
    def latent(self) -> list[str]:
        """The continuous ones, which NUTS moves."""
        return [name for name in self._unobserved if not self.trace[name]["fn"].support.is_discrete]

    @property
    def _unobserved(self) -> list[str]:
        return [name for name in self.recorded if self.trace[name]["type"] == "sample"]

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: np.shape(site["value"]) for name, site in self.trace.items()}

    @property
    def labels(self) -> dict[str, dict[str, list[str]]]:
        """The names that `priors` and `HistFactory` give their sites' last axes."""
        return {
            name: site.get("labels") or getattr(_unexpanded(site.get("fn")), "labels", {})
            for name, site in self.trace.items()
        }

    def initialised(self, settings: Settings, init: Mapping[str, ArrayLike]) -> ModelInfo:
        """NumPyro's density, with a start per chain."""
        values = {name: self._checked_start(name, value) for name, value in init.items()}
        keys = jax.random.split(jax.random.key(settings.seed % 2**31), settings.chains)
        try:
            return initialize_model(keys, self.model, init_strategy=init_to_value(values=values))
        except RuntimeError as error:
            if not values or "valid initial parameters" not in str(error):
                raise
            raise InputError(
                "the log density isn't finite at init; start within each site's support"
            ) from None

    def _checked_start(self, name: str, value: ArrayLike) -> jax.Array:
        if name not in self.latent:
            raise InputError(f"init: {unknown_name('continuous latent site', name, self.latent)}")
        try:
            return jnp.broadcast_to(np.asarray(value, float), self.shapes[name])
        except ValueError:
            raise InputError(f"init[{name!r}] has shape {np.shape(value)}, not {self.shapes[name]}") from None

    def scored(self) -> list[str]:
        """The sites that have a log-likelihood."""
        if not self.observed:
            raise InputError("log_likelihood=True needs an observed site; a factor has no observations")
        if discrete := [name for name in self._unobserved if name not in self.latent]:
            raise InputError(
                f"log_likelihood=True needs every site's value, and {discrete[0]!r} is summed over; "
                "write the sum as a mixture distribution"
            )
        return list(self.observed)

    def log_likelihood(self, names: Sequence[str], values: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        """At one draw: a term per event, or for a workspace's counts per bin."""
        if not names:
            return {}
        latent = {name: values[name] for name in self.latent}
        trace = handlers.trace(handlers.substitute(handlers.seed(self.model, 0), latent)).get_trace()
        return {name: _terms(trace[name]["fn"], trace[name]["value"]) for name in names}


def _terms(distribution: Distribution, value: ArrayLike) -> jax.Array:
    if by_bin := getattr(_unexpanded(distribution), "log_prob_by_bin", None):
        terms = by_bin(value)
        return jnp.broadcast_to(terms, jnp.broadcast_shapes(terms.shape, distribution.shape()))
    return distribution.log_prob(value)


def _unexpanded(distribution: Distribution | None) -> Distribution | None:
    return distribution.base_dist if isinstance(distribution, ExpandedDistribution) else distribution


def _is_factor(site: Site) -> bool:
    """NumPyro writes one as an empty observation."""
    return bool(site.get("is_observed") and not np.size(site["value"]))
