"""What a sampler needs to know of a NumPyro model's sites."""

import functools
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import Distribution, ExpandedDistribution, Independent, MaskedDistribution
from numpyro.infer import init_to_uniform, init_to_value
from numpyro.infer.util import ModelInfo, initialize_model

from dualmode.plugin import InputError, Settings, named_leaves
from dualmode_numpyro.annotations import Site
from dualmode_numpyro.sites import PyTree
from dualmode_numpyro.starts import starting_values

_NUMERIC = (jax.Array, np.ndarray, np.generic, int, float, complex)
_WRAPPERS = (ExpandedDistribution, Independent, MaskedDistribution)
"""They repeat, group or drop a distribution's terms, and change none."""


class Sites:
    """The sample and deterministic sites of a model that takes no arguments, from one trace of it."""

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
        """The continuous latent sites, which NUTS moves."""
        return [name for name in self._unobserved if not self.trace[name]["fn"].support.is_discrete]

    @property
    def _unobserved(self) -> list[str]:
        return [name for name in self.recorded if self.trace[name]["type"] == "sample"]

    def variables(self, values: Mapping[str, PyTree]) -> dict[str, ArrayLike]:
        """The sites' values as named arrays. A dict or a tuple gives one for each entry, as `name_key`."""
        arrays = {}
        for name, site in self.trace.items():
            if name not in values:
                continue
            is_deterministic = site["type"] == "deterministic"
            leaves = named_leaves(name, values[name]) if is_deterministic else {name: values[name]}
            for variable, array in leaves.items():
                if variable in arrays:
                    raise InputError(f"two sites would both be recorded as {variable!r}; rename one of them")
                if is_deterministic and not isinstance(array, _NUMERIC):
                    raise InputError(f"the site {name!r} holds {array!r}; a posterior can keep only numbers")
                arrays[variable] = array
        return arrays

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each variable, whether it is recorded or observed."""
        arrays = self.variables({name: site["value"] for name, site in self.trace.items()})
        return {name: np.shape(array) for name, array in arrays.items()}

    @property
    def labels(self) -> dict[str, dict[str, list[str]]]:
        """The names that `priors` and `HistFactory` give their sites' last axes."""
        return {
            name: site.get("labels") or getattr(_unwrapped(site.get("fn")), "labels", {})
            for name, site in self.trace.items()
        }

    def initialised(self, settings: Settings, init: Mapping[str, ArrayLike]) -> ModelInfo:
        """NumPyro's density, with a start per chain."""
        chosen = starting_values({name: self.trace[name] for name in self.latent}, init)
        values = {name: jnp.asarray(value) for name, value in chosen.items()}
        keys = jax.random.split(jax.random.key(settings.seed % 2**31), settings.chains)
        try:
            return initialize_model(keys, self.model, init_strategy=init_to_value(values=values))
        except RuntimeError as error:
            if not values or "valid initial parameters" not in str(error):
                raise
            raise InputError(
                "the log density isn't finite at init; start within each site's support"
            ) from None

    @property
    def attributes(self) -> dict[str, str]:
        """What the posterior records of the model's workspaces."""
        # These are imported here, so that sampling a `Problem` needn't load HistFactory.
        from dualmode.plugin import replacement_attributes
        from dualmode_numpyro.histfactory import HistFactory

        found = (_unwrapped(self.trace[name]["fn"]) for name in self.observed)
        return replacement_attributes([each.model.binned for each in found if isinstance(each, HistFactory)])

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
        """The log-likelihood of one draw: a term per event, or for a workspace's counts per bin."""
        if not names:
            return {}
        latent = {name: values[name] for name in self.latent}
        trace = handlers.trace(handlers.substitute(handlers.seed(self.model, 0), latent)).get_trace()
        return {name: _terms(trace[name]["fn"], trace[name]["value"]) for name in names}


def _terms(distribution: Distribution, value: ArrayLike) -> jax.Array:
    if hasattr(_unwrapped(distribution), "log_prob_by_bin"):
        return _terms_by_bin(distribution, value)
    return distribution.log_prob(value)


def _terms_by_bin(distribution: Distribution, counts: ArrayLike) -> jax.Array:
    """The terms of a `HistFactory` within any wrappers. A masked term is 0, as in `log_prob`."""
    if not isinstance(distribution, _WRAPPERS):
        return distribution.log_prob_by_bin(counts)
    terms = _terms_by_bin(distribution.base_dist, counts)
    if isinstance(distribution, MaskedDistribution):
        event_axes = tuple(range(-distribution.event_dim, 0))
        terms = jnp.where(jnp.expand_dims(distribution._mask, event_axes), terms, 0)
    return jnp.broadcast_to(terms, jnp.broadcast_shapes(terms.shape, distribution.shape()))


def _unwrapped(distribution: Distribution | None) -> Distribution | None:
    while isinstance(distribution, _WRAPPERS):
        distribution = distribution.base_dist
    return distribution


def _is_factor(site: Site) -> bool:
    """Whether the site is a factor, which NumPyro writes as an empty observation."""
    return bool(site.get("is_observed") and not np.size(site["value"]))
