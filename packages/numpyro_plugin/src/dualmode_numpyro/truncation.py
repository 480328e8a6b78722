"""Truncated kernel distributions, which `numpyro.distributions.TruncatedDistribution` makes.

NumPyro's own classes take six symmetric families and refuse all others. This one needs only a `logcdf`.
"""

import inspect
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.distribution import COERCIONS
from numpyro.distributions.util import validate_sample

from dualmode.plugin import is_traced
from dualmode_numpyro.batches import Batched, with_rank
from dualmode_numpyro.distributions import KernelDistribution

_HALVINGS = 120  # of a bracket that starts at least 1 wide: all the digits of any scale down to 1e-20


class Truncated(Batched):
    """A continuous kernel distribution, cut to [low, high]. An end that is None stays the support's own."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("base_dist", "low", "high")
    has_rsample = True

    def __init__(
        self,
        base_dist: KernelDistribution,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if base_dist.event_shape or base_dist.support.is_discrete:
            raise NotImplementedError("NumPyro truncates continuous distributions of one number only")
        ends = [float(end) if type(end) is int else end for end in (low, high)]
        batch_shape = jnp.broadcast_shapes(base_dist.batch_shape, *map(jnp.shape, jax.tree.leaves(ends)))
        added = len(batch_shape) - len(base_dist.batch_shape)
        self.base_dist = jax.tree.map(lambda x: with_rank(x, jnp.ndim(x) + added), base_dist)
        self.low, self.high = with_rank(ends, len(batch_shape))
        super().__init__(batch_shape, validate_args=validate_args)

    def leaf_batch_shapes(self) -> list[tuple[int, ...]]:
        return [*self.base_dist.leaf_batch_shapes(), *map(jnp.shape, jax.tree.leaves([self.low, self.high]))]

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        lower, upper = self._ends()
        if upper is None:
            return constraints.greater_than_eq(lower)
        return constraints.less_than_eq(upper) if lower is None else constraints.interval(lower, upper)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return self.base_dist.log_prob(value) - self._log_mass()

    def cdf(self, value: ArrayLike) -> jax.Array:
        below = _log_difference(self._log_cdf(value, -jnp.inf), self._log_cdf(self.low, -jnp.inf))
        return jnp.minimum(jnp.exp(below - self._log_mass()), 1)

    def icdf(self, q: ArrayLike) -> jax.Array:
        """The quantile, by solving the log CDF. Far in an upper tail, the base's `icdf` would get 1."""
        level = jnp.logaddexp(self._log_cdf(self.low, -jnp.inf), jnp.log(q) + self._log_mass())
        frozen, target = jax.lax.stop_gradient((self, level))
        lower, upper = frozen._ends()
        root = _solve(lambda x: frozen._log_cdf(x, -jnp.inf) >= target, lower, upper, target.shape)
        # The root's first derivative, by the implicit function theorem.
        slope = jnp.exp(frozen.base_dist._per_event(frozen.base_dist.op, root) - target)
        excess = self._log_cdf(root, -jnp.inf) - level
        shift = (excess - jax.lax.stop_gradient(excess)) / slope
        quantile = root - jnp.where(jnp.isfinite(shift), shift, 0)
        return jnp.where(jnp.isnan(target) | jnp.greater(q, 1), jnp.nan, quantile)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        shape = self.shape_of_draws(sample_shape)
        return self.icdf(jax.random.uniform(key, shape, minval=jnp.finfo(float).tiny))

    def _own_ends(self) -> list[ArrayLike | None]:
        """Those of the base's support, with None for an open one."""
        return [getattr(self.base_dist.support, name, None) for name in ("lower_bound", "upper_bound")]

    def _ends(self) -> tuple[ArrayLike | None, ArrayLike | None]:
        """The tighter of the cut and the base's support, on each side."""

        def tighter(
            pick: Callable[..., ArrayLike], cut: ArrayLike | None, own: ArrayLike | None
        ) -> ArrayLike | None:
            if cut is None:
                return own
            return cut if own is None else pick(cut, own)

        lower, upper = self._own_ends()
        xp = jnp if is_traced((self.low, self.high, lower, upper)) else np
        return tighter(xp.maximum, self.low, lower), tighter(xp.minimum, self.high, upper)

    def _log_cdf(self, x: ArrayLike | None, if_open: float) -> jax.Array:
        """The base's log CDF, or `if_open` at an open end.

        Its function never sees a point outside the support, where it may have no slope.
        """
        if x is None:
            return jnp.asarray(if_open)
        x = jnp.asarray(x)
        lower, upper = self._own_ends()
        before = x <= (-jnp.inf if lower is None else lower)
        after = x >= (jnp.inf if upper is None else upper)
        shape = jnp.broadcast_shapes(x.shape, self.current_batch_shape())
        inside = self.base_dist.support.feasible_like(jnp.zeros(shape, jnp.result_type(x, 0.0)))
        found = self.base_dist.log_cdf(jnp.where(before | after, inside, x))
        return jnp.where(before, -jnp.inf, jnp.where(after, 0, found))

    def _log_mass(self) -> jax.Array:
        return _log_difference(self._log_cdf(self.high, 0.0), self._log_cdf(self.low, -jnp.inf))


def _log_difference(larger: jax.Array, smaller: jax.Array) -> jax.Array:
    """log(eᵃ - eᵇ), or -inf. It keeps its digits when both are near 0, as in an upper tail."""
    is_empty = larger <= smaller
    gap = jnp.where(is_empty, -1.0, smaller - larger)
    return jnp.where(is_empty, -jnp.inf, larger + jnp.log(-jnp.expm1(gap)))


class _Bracket(NamedTuple):
    """Two points with the root between them."""

    left: jax.Array
    right: jax.Array


def _solve(
    is_past: Callable[[jax.Array], jax.Array],
    lower: ArrayLike | None,
    upper: ArrayLike | None,
    shape: tuple[int, ...],
) -> jax.Array:
    """The first point at which `is_past` holds, by bisection. An open end is found by doubling."""
    lower = jnp.broadcast_to(-jnp.inf if lower is None else lower, shape).astype(float)
    upper = jnp.broadcast_to(jnp.inf if upper is None else upper, shape).astype(float)
    anchor = jnp.where(jnp.isfinite(lower), lower, jnp.where(jnp.isfinite(upper), upper, 0))

    def bracket(reach: jax.Array) -> _Bracket:
        return _Bracket(jnp.maximum(lower, anchor - reach), jnp.minimum(upper, anchor + reach))

    def too_narrow(reach: jax.Array) -> jax.Array:
        left, right = bracket(reach)
        misses = ((left > lower) & is_past(left)) | ((right < upper) & ~is_past(right))
        return misses & jnp.isfinite(4 * reach)

    def halve(_: int, ends: _Bracket) -> _Bracket:
        left, right = ends
        middle = left + (right - left) / 2
        past = is_past(middle)
        return _Bracket(jnp.where(past, left, middle), jnp.where(past, middle, right))

    reach = jax.lax.while_loop(
        lambda reach: too_narrow(reach).any(),
        lambda reach: jnp.where(too_narrow(reach), 2 * reach, reach),
        jnp.ones(shape),
    )
    return jax.lax.fori_loop(0, _HALVINGS, halve, bracket(reach)).right


_NUMPYROS_OWN = (
    dist.LeftTruncatedDistribution,
    dist.RightTruncatedDistribution,
    dist.TwoSidedTruncatedDistribution,
)


def _instead_of_numpyros(
    cls: type, args: tuple[object, ...], keywords: dict[str, object]
) -> Truncated | None:
    """A `Truncated` where one of NumPyro's classes is given a kernel. None lets NumPyro go on."""
    base = args[0] if args else keywords.get("base_dist")
    if cls not in _NUMPYROS_OWN or not isinstance(base, KernelDistribution):
        return None
    bound = inspect.signature(cls).bind(*args, **keywords)
    bound.apply_defaults()
    return Truncated(**bound.arguments)


# NumPyro offers every construction of a distribution to these functions first. Its own are on a stack.
COERCIONS.insert(0, _instead_of_numpyros)
