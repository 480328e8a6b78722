"""Gaussian processes and state-space models as dense normal distributions, written from their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import block_diag
from jax.scipy.stats import multivariate_normal

from dualmode import gp, simd
from dualmode.gp import terms
from support.agreement import assert_agree


def ringing(tau, omega, quality):
    """An oscillator's correlation, away from critical damping."""
    damping = omega / (2 * quality)
    beat = jnp.sqrt(omega**2 - damping**2 + 0j)
    modes = [
        (1 + sign * damping / (1j * beat)) * jnp.exp((sign * 1j * beat - damping) * tau) for sign in (1, -1)
    ]
    return sum(modes).real / 2


def covariance(term, tau):
    match term:
        case terms.Sum(left, right):
            return covariance(left, tau) + covariance(right, tau)
        case terms.Product(left, right):
            return covariance(left, tau) * covariance(right, tau)
        case terms.Scaled(weight, inner):
            return weight * covariance(inner, tau)
        case gp.Exponential(sigma, scale):
            return sigma**2 * jnp.exp(-tau / scale)
        case gp.Matern32(sigma, scale):
            r = np.sqrt(3) * tau / scale
            return sigma**2 * (1 + r) * jnp.exp(-r)
        case gp.Matern52(sigma, scale):
            r = np.sqrt(5) * tau / scale
            return sigma**2 * (1 + r + r**2 / 3) * jnp.exp(-r)
        case gp.Cosine(sigma, period):
            return sigma**2 * jnp.cos(2 * np.pi * tau / period)
        case gp.SHO(sigma, omega, quality):
            return sigma**2 * ringing(tau, omega, quality)
        case gp.Rotation(sigma, period, least, extra, f):
            qualities = 0.5 + least + extra, 0.5 + least
            first, second = (
                ringing(tau, 4 * np.pi * k * q / (period * jnp.sqrt(4 * q**2 - 1)), q)
                for k, q in enumerate(qualities, 1)
            )
            return sigma**2 * (first + f * second) / (1 + f)


def process_matrix(term, t, other=None):
    t, other = jnp.asarray(t), jnp.asarray(t if other is None else other)
    return covariance(term, jnp.abs(t[:, None] - other))


def process_logpdf(term, t, y, diag):
    return multivariate_normal.logpdf(y, jnp.zeros(len(t)), process_matrix(term, t) + diag * jnp.eye(len(t)))


def process_prediction(term, t, y, diag, t_new):
    cross = process_matrix(term, t, t_new)
    weights = jnp.linalg.solve(process_matrix(term, t) + diag * jnp.eye(len(t)), cross)
    return y @ weights, covariance(term, 0.0) - (cross * weights).sum(0)


def system_moments(system, steps):
    """The mean and covariance of all the states followed by all the observations."""

    def in_time(x, rank, count):
        x = x if x.ndim > rank else x[None]
        return x[np.minimum(np.arange(count), len(x) - 1)]

    def symmetric(x):
        return (x + x.mT) / 2

    n = len(system.initial_mean)
    moves = jnp.pad(
        block_diag(jnp.zeros((0, 0)), *in_time(system.transition, 2, steps - 1)), ((n, 0), (0, n))
    )
    response = jnp.linalg.inv(jnp.eye(steps * n) - moves)
    mean = response @ jnp.append(system.initial_mean, in_time(system.state_intercept, 1, steps - 1))
    shocks = block_diag(system.initial_cov, *in_time(system.transition_cov, 2, steps - 1))
    views = jnp.concatenate([jnp.eye(steps * n), block_diag(*in_time(system.observation, 2, steps))])
    errors = block_diag(jnp.zeros((steps * n,) * 2), *in_time(system.observation_cov, 2, steps))
    offsets = jnp.append(jnp.zeros(steps * n), in_time(system.observation_intercept, 1, steps))
    return views @ mean + offsets, symmetric(views @ response @ shocks @ response.T @ views.T + errors)


def system_logpdf(system, y, is_present):
    """`is_present` is a NumPy mask."""
    mean, cov = system_moments(system, len(y))
    seen = len(mean) - y.size + np.flatnonzero(is_present)
    return multivariate_normal.logpdf(y[is_present], mean[seen], cov[np.ix_(seen, seen)])


def system_given(system, y, is_present):
    """The moments of `system_moments`, given some entries of y."""
    mean, cov = system_moments(system, len(y))
    seen = len(mean) - y.size + np.flatnonzero(is_present)
    gain = jnp.linalg.solve(cov[np.ix_(seen, seen)], cov[seen]).T
    return mean + gain @ (y[is_present] - mean[seen]), cov - gain @ cov[seen]


def derivatives(f, point, seed=0):
    """A scalar function's value and gradient, and its curvature along random directions in all four ways."""
    flat, unravel = ravel_pytree(point)
    u, v = np.random.default_rng(seed).normal(size=(2, len(flat)))

    def of_flat(x):
        return f(*unravel(x))

    def slope(x):
        return jax.jvp(of_flat, (x,), (u,))[1]

    return {
        "value": of_flat(flat),
        "gradient": jax.grad(of_flat)(flat),
        "slope": slope(flat),
        "forward over reverse": jax.jvp(jax.grad(of_flat), (flat,), (u,))[1],
        "reverse over reverse": jax.grad(lambda x: jax.grad(of_flat)(x) @ u)(flat),
        "reverse over forward": jax.grad(slope)(flat),
        "forward over forward": jax.jvp(slope, (flat,), (v,))[1],
    }


def expected_derivatives(f, point, seed=0):
    """What `derivatives` must give, from one compiled program."""
    flat, unravel = ravel_pytree(point)
    u, v = np.random.default_rng(seed).normal(size=(2, len(flat)))
    both = jax.value_and_grad(lambda x: f(*unravel(x)))
    (value, gradient), (slope, product) = jax.jit(lambda x: jax.jvp(both, (x,), (u,)))(flat)
    products = dict.fromkeys(
        ["forward over reverse", "reverse over reverse", "reverse over forward"], product
    )
    return {
        "value": value,
        "gradient": gradient,
        "slope": slope,
        "forward over forward": product @ v,
    } | products


def assert_derivatives_agree(ours, theirs, point, tolerance=1e-8):
    """On every instruction set."""
    expected, before = expected_derivatives(theirs, point), simd.current()
    compiled = jax.jit(lambda point: derivatives(ours, point))
    try:
        for build in simd.available():
            simd.select(build)
            assert_agree(compiled(point), expected, tolerance)
    finally:
        simd.select(before)


def scalar_of(f):
    """A function with many results as one with a single one, to which each adds in its own way."""

    def total(*args):
        flat, _ = ravel_pytree(f(*args))
        return jnp.sin(flat / 3 + jnp.arange(len(flat))).sum()

    return total
