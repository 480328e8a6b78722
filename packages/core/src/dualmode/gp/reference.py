"""The kernels in plain `jax.numpy`, which run where there is no native code.

The process is h·x, for a state with dx = A x dt + noise. Its covariance function is h·exp(A τ) v.
`csrc/kernels/gp/recursion.h` explains the recursion.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag, expm

from dualmode.gp.terms import Kind


class Dynamics(NamedTuple):
    """The linear system whose state gives the process."""

    drift: jax.Array
    """A"""
    cross: jax.Array
    """v, the covariance of the state with the process"""
    picks: jax.Array
    """h"""


class _Point(NamedTuple):
    """What the earlier points say of one, and what it adds."""

    transition: jax.Array
    mean: jax.Array
    variance: jax.Array
    """Of the process, without noise."""
    cross: jax.Array
    residual: jax.Array
    precision: jax.Array
    """Of the residual. It is 0 for a point that tells nothing."""


def dynamics(kinds: Sequence[Kind], parameters: jax.Array) -> Dynamics:
    """The system of a flattened term. Factors multiply as Kronecker products, and products add as blocks."""
    numbers = iter(parameters)
    products = []
    for kind in kinds:
        if kind == Kind.variance:
            products.append(Dynamics(jnp.zeros((1, 1)), next(numbers)[None], jnp.ones(1)))
            continue
        if kind == Kind.exponential:
            drift, cross = -next(numbers) * jnp.eye(1), jnp.ones(1)
        elif kind == Kind.oscillator:
            omega, damping = next(numbers), next(numbers)
            drift, cross = jnp.array([[0, omega], [-omega, -2 * damping]]), jnp.array([1.0, 0])
        else:
            drift = next(numbers) * jnp.array([[0, 1, 0], [0, 0, 1], [-1, -3, -3]])
            cross = jnp.array([1, 0, -1 / 3])
        so_far = products.pop()
        identity = jnp.eye(len(cross))
        drift = jnp.kron(so_far.drift, identity) + jnp.kron(jnp.eye(len(so_far.drift)), drift)
        products.append(Dynamics(drift, jnp.kron(so_far.cross, cross), jnp.kron(so_far.picks, identity[0])))
    drifts, crosses, picks = zip(*products, strict=True)
    is_valid = jnp.all((parameters >= 0) & jnp.isfinite(parameters))
    cross = jnp.where(is_valid, jnp.concatenate(crosses), jnp.nan)
    return Dynamics(block_diag(*drifts), cross, jnp.concatenate(picks))


def _filter(
    model: Dynamics,
    t: jax.Array,
    measure: Callable[[jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]],
) -> tuple[jax.Array, _Point]:
    """The points' order in time, and the points in that order.

    `measure(index, mean, variance)` gives a point's residual and its precision.
    """
    order = jnp.argsort(t)
    gaps = jnp.diff(t[order], prepend=t[order][:1])
    transitions = jax.vmap(lambda gap: expm(model.drift * gap, max_squarings=60))(gaps)

    def step(
        state: tuple[jax.Array, jax.Array], point: tuple[jax.Array, jax.Array]
    ) -> tuple[tuple[jax.Array, jax.Array], _Point]:
        mean, explained = state
        index, transition = point
        mean, explained = transition @ mean, transition @ explained @ transition.T
        cross = model.cross - explained @ model.picks
        own_mean, own_variance = model.picks @ mean, model.picks @ cross
        residual, precision = measure(index, own_mean, own_variance)
        state = mean + cross * residual * precision, explained + jnp.outer(cross, cross) * precision
        return state, _Point(transition, own_mean, own_variance, cross, residual, precision)

    nothing = jnp.zeros_like(model.cross), jnp.zeros_like(model.drift)
    _, points = jax.lax.scan(step, nothing, (order, transitions))
    return order, points


def _precision(model: Dynamics, variance: jax.Array) -> jax.Array:
    return jnp.where(variance > 2e-15 * model.picks @ model.cross, 1 / variance, jnp.nan)


def logpdf(model: Dynamics, t: jax.Array, y: jax.Array, diag: jax.Array) -> list[jax.Array]:
    if len(t) == 0:
        return [jnp.zeros((), y.dtype)]
    diag = jnp.broadcast_to(diag, t.shape)
    _, points = _filter(model, t, lambda i, mean, var: (y[i] - mean, _precision(model, var + diag[i])))
    total = jnp.sum(jnp.log(points.precision / (2 * jnp.pi)) - points.residual**2 * points.precision) / 2
    return [jnp.where(jnp.isnan(total), -jnp.inf, total)]


def predict(model: Dynamics, t: jax.Array, y: jax.Array, diag: jax.Array, new: jax.Array) -> list[jax.Array]:
    if len(new) == 0:
        return [new, new]
    y = jnp.concatenate([y, jnp.zeros_like(new)])
    diag = jnp.concatenate(
        [jnp.broadcast_to(diag, t.shape), jnp.full_like(new, model.picks @ model.cross + 1)]
    )

    def measure(i: jax.Array, mean: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        return y[i] - mean, (i < len(t)) * _precision(model, variance + diag[i])

    def step_back(
        later: tuple[jax.Array, jax.Array], point: _Point
    ) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
        score, information = later
        h = model.picks
        moments = point.mean + point.cross @ score, point.variance - point.cross @ information @ point.cross
        kept = jnp.eye(len(h)) - jnp.outer(point.cross, h) * point.precision
        score = kept.T @ score + h * point.residual * point.precision
        information = kept.T @ information @ kept + jnp.outer(h, h) * point.precision
        return (point.transition.T @ score, point.transition.T @ information @ point.transition), moments

    order, points = _filter(model, jnp.concatenate([t, new]), measure)
    nothing = jnp.zeros_like(model.cross), jnp.zeros_like(model.drift)
    _, moments = jax.lax.scan(step_back, nothing, points, reverse=True)
    means, variances = moments
    places = jnp.argsort(order)[len(t) :]
    return [means[places], jnp.maximum(variances[places], 0)]


def colour(model: Dynamics, t: jax.Array, noise: jax.Array, diag: jax.Array) -> list[jax.Array]:
    """Turns standard normal noise into a draw of the process plus its own noise."""
    if len(t) == 0:
        return [noise]
    diag = jnp.broadcast_to(diag, t.shape)
    whole = model.picks @ model.cross  # k(0), the process's variance

    def measure(i: jax.Array, mean: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = variance + diag[i]
        is_fixed = (total <= 1e-12 * whole) & (total >= -1e-7 * whole)
        total = jnp.where(is_fixed, 1, total)
        return ~is_fixed * jnp.sqrt(total) * noise[i], ~is_fixed / total

    order, points = _filter(model, t, measure)
    return [(points.mean + points.residual)[jnp.argsort(order)]]
