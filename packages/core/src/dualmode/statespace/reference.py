"""The kernels in plain `jax.numpy`, which run where there is no native code.

`csrc/kernels/statespace/recursion.h` has the notation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from dualmode.statespace.system import Arrays


class _Step(NamedTuple):
    """A system's matrices at one step, or stacked over all of them."""

    transition: jax.Array
    transition_cov: jax.Array
    state_intercept: jax.Array
    observation: jax.Array
    observation_cov: jax.Array
    observation_intercept: jax.Array


class _Update(NamedTuple):
    """What the filter finds at one step: the state given this observation, and what it expected of that."""

    density: jax.Array
    mean: jax.Array
    cov: jax.Array
    expected: jax.Array
    variance: jax.Array
    weighted: jax.Array
    """F⁻¹ v"""
    inverse: jax.Array
    """F⁻¹, with zeros for what is missing"""
    gain: jax.Array


def _symmetric(x: jax.Array) -> jax.Array:
    return (x + x.mT) / 2


def _valid(cov: jax.Array) -> jax.Array:
    """A covariance's symmetric part, or NaN if it isn't one."""
    fixed = jax.lax.stop_gradient(cov)
    largest = jnp.abs(fixed).max((-2, -1), keepdims=True, initial=0)
    jitter = jnp.eye(cov.shape[-1]) * (1e-6 * fixed + 1e-14 * largest + (largest == 0))
    is_symmetric = jnp.abs(fixed - fixed.mT) <= 0.05 * largest
    has_root = jnp.isfinite(jnp.linalg.cholesky(fixed + jitter))
    return jnp.where((is_symmetric & has_root).all(), _symmetric(cov), jnp.nan)


def _by_step(arrays: Arrays, steps: int) -> _Step:
    """The matrices with an entry for each step. The last step's transition is never used."""

    def each(x: jax.Array, needed: int) -> jax.Array:
        if needed <= 0:
            return jnp.zeros((steps, *x.shape[1:]), x.dtype)
        return x[jnp.minimum(jnp.arange(steps), min(needed, len(x)) - 1)]

    return _Step(
        each(arrays.transition, steps - 1),
        _valid(each(arrays.transition_cov, steps - 1)),
        each(arrays.state_intercept, steps - 1),
        each(arrays.observation, steps),
        _valid(each(arrays.observation_cov, steps)),
        each(arrays.observation_intercept, steps),
    )


def _filter(arrays: Arrays, y: jax.Array) -> _Update:
    def advance(
        state: tuple[jax.Array, jax.Array], now: tuple[_Step, jax.Array]
    ) -> tuple[tuple[jax.Array, jax.Array], _Update]:
        mean, cov = state
        step, observed = now
        expected = step.observation @ mean + step.observation_intercept
        variance = step.observation @ cov @ step.observation.T + step.observation_cov
        is_present = ~jnp.isnan(observed)
        both = jnp.outer(is_present, is_present)
        filled = jnp.nan_to_num(observed, posinf=jnp.inf, neginf=-jnp.inf)
        residual = jnp.where(is_present, filled - expected, 0)
        root = jnp.linalg.cholesky(jnp.where(both, variance, jnp.eye(len(observed))))
        inverse = both * cho_solve((root, True), jnp.eye(len(observed)))
        weighted = inverse @ residual
        gain = inverse @ step.observation @ cov
        density = (
            -jnp.log(jnp.diag(root)).sum()
            - (residual @ weighted + is_present.sum() * jnp.log(2 * jnp.pi)) / 2
        )
        mean = mean + gain.T @ residual
        cov = _symmetric(cov - cov @ step.observation.T @ gain)
        moved_cov = step.transition @ cov @ step.transition.T + step.transition_cov
        moved = step.transition @ mean + step.state_intercept, moved_cov
        return moved, _Update(density, mean, cov, expected, variance, weighted, inverse, gain)

    start = arrays.initial_mean, _valid(arrays.initial_cov)
    _, updates = jax.lax.scan(advance, start, (_by_step(arrays, len(y)), y))
    return updates


def per_step(arrays: Arrays, y: jax.Array) -> list[jax.Array]:
    return [_filter(arrays, y).density]


def logpdf(arrays: Arrays, y: jax.Array) -> list[jax.Array]:
    total = _filter(arrays, y).density.sum()
    return [jnp.where(jnp.isnan(total), -jnp.inf, total)]


def filter(arrays: Arrays, y: jax.Array) -> list[jax.Array]:
    updates = _filter(arrays, y)
    return [updates.mean, updates.cov, updates.expected, updates.variance]


def smooth(arrays: Arrays, y: jax.Array) -> list[jax.Array]:
    def retreat(
        later: tuple[jax.Array, jax.Array], now: tuple[_Step, _Update]
    ) -> tuple[tuple[jax.Array, jax.Array], list[jax.Array]]:
        score, information = later
        step, update = now
        score, information = step.transition.T @ score, step.transition.T @ information @ step.transition
        moments = [update.mean + update.cov @ score, update.cov - update.cov @ information @ update.cov]
        kept = jnp.eye(len(score)) - update.gain.T @ step.observation
        score = kept.T @ score + step.observation.T @ update.weighted
        information = kept.T @ information @ kept + step.observation.T @ update.inverse @ step.observation
        return (score, information), moments

    nothing = jnp.zeros_like(arrays.initial_mean), jnp.zeros_like(arrays.initial_cov)
    _, smoothed = jax.lax.scan(retreat, nothing, (_by_step(arrays, len(y)), _filter(arrays, y)), reverse=True)
    return smoothed


def _root(cov: jax.Array) -> jax.Array:
    """Cholesky's factor, with a zero column for a variable that the earlier ones fix."""
    root = jnp.zeros_like(cov)
    for j in range(len(cov)):
        column = cov[:, j] - root @ root[j]
        is_fixed = column[j] <= jnp.maximum(1e-14 * cov[j, j], 0)
        weight = ~is_fixed / jnp.sqrt(jnp.where(is_fixed, 1, column[j]))
        root = root.at[j:, j].set(column[j:] * weight)
    return root


def _jolted(arrays: Arrays, state_noise: jax.Array, observation_noise: jax.Array) -> Arrays:
    """The system with a draw of its noise added to its initial mean and to its intercepts."""
    steps = _by_step(arrays, len(state_noise))
    coloured = jax.vmap(lambda cov, noise: _root(cov) @ noise)
    errors = coloured(steps.observation_cov, observation_noise)
    pushes = coloured(steps.transition_cov, jnp.roll(state_noise, -1, axis=0))
    return arrays._replace(
        initial_mean=arrays.initial_mean + _root(_valid(arrays.initial_cov)) @ state_noise[:1].sum(0),
        state_intercept=steps.state_intercept + pushes,
        observation_intercept=steps.observation_intercept + errors,
    )


def simulate(arrays: Arrays, state_noise: jax.Array, observation_noise: jax.Array) -> list[jax.Array]:
    def advance(state: jax.Array, step: _Step) -> tuple[jax.Array, list[jax.Array]]:
        observed = step.observation @ state + step.observation_intercept
        return step.transition @ state + step.state_intercept, [state, observed]

    jolted = _jolted(arrays, state_noise, observation_noise)
    _, path = jax.lax.scan(advance, jolted.initial_mean, _by_step(jolted, len(state_noise)))
    return path


def draw_states(
    arrays: Arrays, y: jax.Array, state_noise: jax.Array, observation_noise: jax.Array
) -> list[jax.Array]:
    means, _ = smooth(_jolted(arrays, state_noise, observation_noise), y)
    return [means]


def stationary(
    options: object, transition: jax.Array, cov: jax.Array, intercept: jax.Array
) -> list[jax.Array]:
    def double(sums: list[jax.Array], _: None) -> tuple[list[jax.Array], None]:
        power, mean, cov = sums
        return [power @ power, mean + power @ mean, cov + power @ cov @ power.T], None

    (power, *moments), _ = jax.lax.scan(double, [transition, intercept, _symmetric(cov)], length=47)
    return [jnp.where(jnp.all(jnp.abs(power) < 1e-36), x, jnp.nan) for x in moments]
