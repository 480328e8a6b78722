"""A workspace in a NumPyro model: its parameters' priors, and its counts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from dualmode.plugin import (
    Indices,
    InputError,
    Model,
    Prior,
    default_prior,
    draw_counts,
    is_traced,
    log_poisson,
    partition,
)
from dualmode_numpyro.annotations import Annotate, Parameters
from dualmode_numpyro.batches import Batched, Constant, with_rank
from dualmode_numpyro.bounds import Box

_ABSENT: Any = None
"""Stands in for an array that is kept elsewhere. A pytree has no leaf for it."""


def priors(
    model: Model, overrides: Mapping[str, Distribution | ArrayLike] | None = None, *, name: str = "pars"
) -> jax.Array:
    """Samples the workspace's parameters, and returns all of them as one vector, recorded as `name`.

    By default each has its constraint term and is otherwise flat within its bounds. Those share the
    one site `name_free`, because a site per parameter would cost more than the likelihood.

    `overrides` maps the name of a parameter, or of a per-bin modifier, to a distribution, which gets a
    site of that name, or to a value. Either replaces the parameter's bounds and constraint term.

    >>> import numpyro.distributions as dist
    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> def posterior():
    ...     pars = priors(model, {"mu": dist.HalfNormal(2.0)})
    ...     numpyro.sample("counts", HistFactory(model, pars), obs=model.counts)
    >>> list(numpyro.handlers.trace(numpyro.handlers.seed(posterior, 0)).get_trace())
    ['pars_free', 'mu', 'pars', 'counts']
    """
    overrides = overrides or {}
    parts = partition(model, overrides)
    names = tuple(model.par_names)
    prefix = "" if name == "pars" else f"{name}_"
    dim = f"{prefix}parameter"

    def holding(site: str, indices: Indices) -> Parameters:
        return Parameters(site, name, prefix, names, tuple(np.ravel(indices).tolist()))

    pieces = []
    if len(parts.default):
        site = f"{name}_free"
        labels = {f"free_{dim}": [names[i] for i in parts.default]}
        with Annotate(labels=labels, parameters=holding(site, parts.default)):
            pieces.append(numpyro.sample(site, DefaultPrior(default_prior(model, parts.default))))
    for overridden, indices in parts.overridden.items():
        site = prefix + overridden
        with Annotate(parameters=holding(site, indices)):
            pieces.append(_override(site, overrides[overridden], indices))
    pieces.append(jnp.asarray(model.init[parts.fixed]))
    batch = jnp.broadcast_shapes(*(piece.shape[:-1] for piece in pieces))
    joined = jnp.concatenate([jnp.broadcast_to(piece, batch + piece.shape[-1:]) for piece in pieces], axis=-1)
    pars = joined.at[..., parts.order].get(unique_indices=True, mode="promise_in_bounds")
    with Annotate(labels={dim: model.par_names}):
        return numpyro.deterministic(name, pars)


def _override(name: str, given: Distribution | ArrayLike, indices: Indices) -> jax.Array:
    """An override's value, sampled if it is a distribution, with an entry per parameter on the last axis."""
    is_per_bin = indices.ndim > 0
    fitting_shapes = ((), (1,), indices.shape)
    if isinstance(given, Distribution):
        if is_per_bin and not given.event_shape and given.batch_shape[-1:] in fitting_shapes:
            given = given.expand(given.batch_shape[:-1] + indices.shape).to_event(1)
        if given.event_shape != indices.shape:
            raise InputError(f"{name!r} needs a prior of shape {indices.shape}, not {given.shape()}")
        given = numpyro.sample(name, given)
    value = jnp.asarray(given, float)
    if not is_per_bin:
        return value[..., None]
    if value.shape[-1:] not in fitting_shapes:
        raise InputError(f"{name!r} has {indices.size} parameters, and its value has shape {value.shape}")
    return jnp.broadcast_to(value, value.shape[:-1] + indices.shape)


class DefaultPrior(Batched):
    """`dualmode.histfactory.Prior` as a distribution over vectors."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("centre", "count", "constant")  # all that the auxiliary data decide
    pytree_aux_fields = ("_rest",)

    def __init__(self, prior: Prior, *, validate_args: bool | None = None) -> None:
        self.centre, self.count, self.constant = prior.centre, prior.count, prior.constant
        self._rest = Constant(prior._replace(centre=_ABSENT, count=_ABSENT, constant=_ABSENT))
        super().__init__((), prior.centre.shape, validate_args=validate_args)

    def leaf_batch_shapes(self) -> list[tuple[int, ...]]:
        return [self.centre.shape[:-1]]

    @property
    def prior(self) -> Prior:
        return self._rest.value._replace(centre=self.centre, count=self.count, constant=self.constant)

    @property
    def support(self) -> Box:
        return Box(self.prior.bounds)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return self.prior.log_density(jnp.asarray(value), jnp)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        def quantile(prior: Prior, levels: np.ndarray) -> np.ndarray:
            precise = jax.tree.map(lambda x: np.asarray(x, float if x.dtype.kind == "f" else int), prior)
            return precise.quantile(np.asarray(levels, float)).astype(levels.dtype)

        levels = jax.random.uniform(key, self.shape_of_draws(sample_shape) + self.event_shape)
        # JAX has no quantile function for the gamma distribution. The draws need no derivative.
        prior = jax.lax.stop_gradient(jax.tree.map(jnp.asarray, self.prior))
        return jax.pure_callback(quantile, levels, prior, levels, vmap_method="sequential")


class HistFactory(Batched):
    """The counts in all of a workspace's bins, given its parameters: one event of shape (n_bins,).

    Leading axes of `pars` are the batch shape. Counts are floats, and may be fractional. The constraint
    terms are not part of it: `priors` carries them.

    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> HistFactory(model, model.init).event_shape
    (36,)
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {"pars": constraints.real_vector}
    support = constraints.independent(constraints.nonnegative, 1)
    pytree_data_fields = ("_model", "pars")
    pytree_aux_fields = ("_table",)

    def __init__(self, model: Model, pars: ArrayLike, *, validate_args: bool | None = None) -> None:
        self._model = model
        self._table: Constant[np.ndarray] | None = None
        self.pars = jnp.asarray(pars)
        if self.pars.shape[-1:] != (len(model.par_names),):
            raise ValueError(
                f"pars has shape {self.pars.shape}; its last axis must be {len(model.par_names)} long"
            )
        if not is_traced(model.table):  # as a leaf, a scan would copy it for every step
            self._model = replace(model, table=_ABSENT)
            self._table = Constant(np.asarray(model.table))
        batch = self.current_batch_shape()
        self._model, self.pars = with_rank((self._model, self.pars), len(batch) + 1)
        super().__init__(batch, (model.n_bins,), validate_args=validate_args)

    def leaf_batch_shapes(self) -> list[tuple[int, ...]]:
        return [x.shape[:-1] for x in (self.pars, *self._model.yields)]

    @property
    def model(self) -> Model:
        """The workspace."""
        return self._model if self._table is None else replace(self._model, table=self._table.value)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        """The Poisson log-likelihood of counts of the shape (..., n_bins), summed over the bins."""
        return self.model.main_logpdf(self.pars, value)

    def log_prob_by_bin(self, value: ArrayLike) -> jax.Array:
        """The terms that `log_prob` adds up, of the shape (..., n_bins)."""
        return log_poisson(jnp.asarray(value, float), self.mean, jnp, jax.lax.lgamma)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """Poisson counts, as floats of the shape `sample_shape + batch_shape + (n_bins,)`."""
        shape = self.shape_of_draws(sample_shape) + self.event_shape
        return draw_counts(key, jnp.broadcast_to(self.mean, shape))

    @property
    def mean(self) -> jax.Array:
        """The expected yields, of the shape `batch_shape + (n_bins,)`."""
        return self.model.expected_yields(self.pars)

    @property
    def variance(self) -> jax.Array:
        """The variance of each count, which is its mean."""
        return self.mean

    @property
    def labels(self) -> dict[str, list[str]]:
        """The name of the event's axis, "bin", with the labels that a posterior gives it."""
        return {"bin": self.model.bin_names}
