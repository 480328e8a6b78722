"""The peers of `time_series.py`. Each gives a log density as a JAX function of a vector of parameters.

XLA compiles a small scan as one function, as long as its products are written as broadcast, multiply and sum.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from dualmode import statespace

Density = Callable[[jax.Array], jax.Array]
MakeSystem = Callable[[jax.Array], statespace.System]


def times(a: jax.Array, b: jax.Array) -> jax.Array:
    return (a[:, :, None] * b[None]).sum(1)


def oscillator_by_scan(t: np.ndarray, y: np.ndarray, unroll: int) -> Density:
    """Of (sigma, omega, quality, noise's sd), for a quality above 1/2. Its state is five numbers."""
    gaps = np.diff(t, prepend=t[0])

    def density(p: jax.Array) -> jax.Array:
        variance, omega, damping, diag = p[0] ** 2, p[1], p[1] / (2 * p[2]), p[3] ** 2
        beat = jnp.sqrt(omega**2 - damping**2)
        decay = jnp.exp(-damping * gaps)
        cos, sin = decay * jnp.cos(beat * gaps), decay * jnp.sin(beat * gaps) / beat

        def step(state: tuple[jax.Array, ...], point: tuple[jax.Array, ...]) -> tuple[object, object]:
            (f0, f1, s00, s01, s11), (a, b, d, seen) = state, point
            f0, f1 = a * f0 + b * f1, d * f1 - b * f0
            h00, h01, h10, h11 = a * s00 + b * s01, a * s01 + b * s11, d * s01 - b * s00, d * s11 - b * s01
            s00, s01, s11 = h00 * a + h01 * b, h01 * d - h00 * b, h11 * d - h10 * b
            u0, u1, residual = variance - s00, -s01, seen - f0
            k0, k1 = u0 / (u0 + diag), u1 / (u0 + diag)
            state = f0 + k0 * residual, f1 + k1 * residual, s00 + k0 * u0, s01 + k0 * u1, s11 + k1 * u1
            return state, (residual, u0 + diag)

        points = cos + damping * sin, omega * sin, cos - damping * sin, y
        _, (residuals, variances) = jax.lax.scan(step, (0.0,) * 5, points, unroll=unroll)
        return -(residuals**2 / variances + jnp.log(2 * np.pi * variances)).sum() / 2

    return density


def oscillator_by_matrices(t: np.ndarray, y: np.ndarray) -> Density:
    """The same, with a matrix as its state."""
    gaps = np.diff(t, prepend=t[0])[:, None, None]

    def density(p: jax.Array) -> jax.Array:
        omega, damping = p[1], p[1] / (2 * p[2])
        beat = jnp.sqrt(omega**2 - damping**2)
        turn = jnp.array([[damping, omega], [-omega, -damping]]) / beat
        transitions = jnp.exp(-damping * gaps) * (
            jnp.cos(beat * gaps) * np.eye(2) + jnp.sin(beat * gaps) * turn
        )

        def step(state: tuple[jax.Array, ...], point: tuple[jax.Array, ...]) -> tuple[object, object]:
            (mean, explained), (transition, seen) = state, point
            mean, explained = (transition * mean).sum(1), times(times(transition, explained), transition.T)
            cross, residual = p[0] ** 2 * np.eye(2)[0] - explained[0], seen - mean[0]
            variance = cross[0] + p[3] ** 2
            gain = cross / variance
            return (mean + gain * residual, explained + gain[:, None] * cross), (residual, variance)

        _, (residuals, variances) = jax.lax.scan(step, (np.zeros(2), np.zeros((2, 2))), (transitions, y))
        return -(residuals**2 / variances + jnp.log(2 * np.pi * variances)).sum() / 2

    return density


def oscillator_by_celerite2(t: np.ndarray, y: np.ndarray) -> Density:
    import celerite2.jax

    def density(p: jax.Array) -> jax.Array:
        term = celerite2.jax.terms.UnderdampedSHOTerm(sigma=p[0], w0=p[1], Q=p[2])
        process = celerite2.jax.GaussianProcess(term)
        process.compute(t, diag=p[3] ** 2 * jnp.ones(len(t)), check_sorted=False)
        return process.log_likelihood(y)

    return density


def oscillator_by_tinygp(t: np.ndarray, y: np.ndarray) -> Density:
    import tinygp

    def density(p: jax.Array) -> jax.Array:
        term = tinygp.kernels.quasisep.SHO(omega=p[1], quality=p[2], sigma=p[0])
        return tinygp.GaussianProcess(term, t, diag=p[3] ** 2, assume_sorted=True).log_probability(y)

    return density


def long_memory_by_tinygp(t: np.ndarray, y: np.ndarray) -> Density:
    import tinygp
    from tinygp.kernels.quasisep import Cosine, Exp, Matern52

    def density(p: jax.Array) -> jax.Array:
        term = Matern52(500.0, p[0]) + Cosine(3.0, p[1]) * Exp(1000.0) + Exp(p[2])
        return tinygp.GaussianProcess(term, t, diag=p[3] ** 2, assume_sorted=True).log_probability(y)

    return density


def filter_by_scan(make: MakeSystem, y: np.ndarray, product: Callable[..., jax.Array] = times) -> Density:
    """For one series. It spends nothing on gaps unless there are some."""
    present = (~np.isnan(y)).astype(float)
    has_gaps = not present.all()

    def density(p: jax.Array) -> jax.Array:
        system = make(p)
        transition, view, noise = system.transition, system.observation[0], system.observation_cov[0, 0]

        def step(state: tuple[jax.Array, ...], point: tuple[jax.Array, ...]) -> tuple[object, object]:
            (mean, cov), (seen, weight) = state, point
            cross, residual = (cov * view).sum(1), seen - (view * mean).sum()
            variance = (cross * view).sum() + noise
            gain = cross * (weight if has_gaps else 1) / variance
            mean, cov = mean + gain * residual, cov - gain[:, None] * cross
            moved = product(product(transition, cov), transition.T) + system.transition_cov
            return ((transition * mean).sum(1), moved), (residual, variance)

        start = system.initial_mean, system.initial_cov
        _, (residuals, variances) = jax.lax.scan(step, start, (np.nan_to_num(y), present))
        return -(present * (residuals**2 / variances + jnp.log(2 * np.pi * variances))).sum() / 2

    return density


def filter_by_dynamax(make: MakeSystem, y: np.ndarray) -> Density:
    from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params

    def density(p: jax.Array) -> jax.Array:
        system = jax.tree.map(jnp.asarray, make(p))
        start, moves = (system.initial_mean, system.initial_cov), (system.transition, system.transition_cov)
        parameters = make_lgssm_params(*start, *moves, system.observation, system.observation_cov)
        return lgssm_filter(parameters, jnp.asarray(y)[:, None]).marginal_loglik

    return density
