"""State-space models against a dense normal density, and against statsmodels."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

from dualmode import InputError, statespace
from dualmode.statespace import kernels, reference
from dualmode.statespace.system import Arrays, arrays_of
from support import dense
from support.agreement import assert_agree, custom_calls

EVERYTHING = Arrays._fields[:6]


def random_system(n, m, steps, varying=(), seed=0):
    rng = np.random.default_rng(seed)

    def normal(name, *shape):
        count = steps - (name in ("transition", "state_intercept"))
        return rng.normal(size=(count, *shape) if name in varying else shape)

    def cov(name, size):
        root = normal(name, size, size)
        return root @ root.mT / max(size, 1) + 0.2 * np.eye(size)

    system = statespace.System(
        0.6 * normal("transition", n, n) / np.sqrt(max(n, 1)) * (rng.uniform(size=(n, n)) > 0.2),
        cov("transition_cov", n),
        normal("observation", m, n),
        cov("observation_cov", m),
        normal("initial_mean", n),
        cov("initial_cov", n),
        normal("state_intercept", n),
        normal("observation_intercept", m),
    )
    return system, rng.normal(size=(steps, m))


def with_gaps(y, share=0.25):
    return np.where(np.random.default_rng(2).uniform(size=y.shape) < share, np.nan, y)


def assert_like_dense(system, y):
    is_present = ~np.isnan(y)
    dense.assert_derivatives_agree(
        lambda system, y: statespace.logpdf(system, jnp.where(is_present, y, np.nan)),
        lambda system, y: dense.system_logpdf(system, y, is_present),
        (system, np.nan_to_num(y)),
    )


@pytest.mark.parametrize(
    ("n", "m", "steps", "varying", "missing"),
    [
        (2, 1, 60, (), 0.02),  # long enough for the covariances to be held, and then let go
        (1, 1, 1, (), 0),
        (3, 2, 2, EVERYTHING, 0),
        (5, 3, 7, EVERYTHING, 0.3),
        (4, 1, 50, ("state_intercept", "observation_intercept"), 0),
        (4, 2, 60, (), 0.01),
        (13, 1, 9, ("observation",), 0.2),
        (6, 4, 50, (), 0),
        (3, 1, 8, ("transition_cov",), 0.2),
        (0, 2, 5, (), 0.2),
    ],
)
@pytest.mark.sampled(one_in=3)
def test_the_density_and_its_derivatives_are_a_dense_normals(n, m, steps, varying, missing):
    system, y = random_system(n, m, steps, varying, seed=n)
    assert_like_dense(system, with_gaps(y, missing))


def test_singular_noise():
    """An ARMA process has no observation noise, and one shock drives all its states."""
    y = with_gaps(np.sin(np.arange(40.0))[:, None], 0.05)

    def parts(ar, ma, sd, level_sd):
        return statespace.arma(ar, ma, sd=sd) + statespace.local_trend(level_sd, 0.0, initial_sd=3.0)

    def by_hand(ar, ma, sd, level_sd):
        moves, shock = jnp.eye(3, k=1).at[:2, 0].set(ar), sd * jnp.append(1, ma)
        start = jnp.linalg.solve(jnp.eye(9) - jnp.kron(moves, moves), jnp.kron(shock, shock)).reshape(3, 3)
        system = statespace.System(
            dense.block_diag(moves, np.triu(np.ones((2, 2)))),
            dense.block_diag(jnp.outer(shock, shock), level_sd**2, 0.0),
            np.array([[1.0, 0, 0, 1, 0]]),
            np.zeros((1, 1)),
            np.zeros(5),
            dense.block_diag(start, 9 * np.eye(2)),
            np.zeros(5),
            np.zeros(1),
        )
        return dense.system_logpdf(system, y, ~np.isnan(y))

    point = np.array([0.5, -0.3]), np.array([0.4, 0.0]), 1.2, 0.3
    dense.assert_derivatives_agree(lambda *x: statespace.logpdf(parts(*x), y), by_hand, point)


def blocks(moments, first, steps, size):
    """Each step's own moments, out of the joint ones."""
    mean, cov = moments
    places = first + np.arange(steps * size).reshape(steps, size)
    return mean[places], cov[places[:, :, None], places[:, None, :]]


@pytest.mark.quick
@pytest.mark.parametrize("varying", [(), EVERYTHING])
def test_moments_are_a_dense_normals(varying):
    n, m, steps = 3, 2, 6
    system, y = random_system(n, m, steps, varying)
    y = with_gaps(y)
    is_present, before = ~np.isnan(y), np.arange(steps)[:, None]
    given = [dense.system_given(system, y, is_present & (before < t)) for t in (4, 5, 6)]

    def at(step, moments):
        return [x[step] for x in moments]

    assert_agree(statespace.smooth(system, y), blocks(given[2], 0, steps, n), 1e-11)
    assert_agree(at(4, statespace.filter(system, y)), at(4, blocks(given[1], 0, steps, n)), 1e-11)
    ahead = blocks(given[0], steps * n, steps, m)
    assert_agree(at(4, statespace.one_step_ahead(system, y)), at(4, ahead), 1e-11)
    assert_agree(statespace.forecast(system, y[:4], 2), at(slice(4, None), ahead), 1e-11)
    terms = statespace.logpdf(system, y, per_step=True)
    assert_agree(terms[:4].sum(), dense.system_logpdf(system, y, is_present & (before < 4)))
    assert_agree(terms.sum(), statespace.logpdf(system, y))


def test_the_smoother_has_derivatives():
    system, y = random_system(2, 2, 4, ("observation",))

    def theirs(system, y):
        return blocks(dense.system_given(system, y, np.ones((4, 2), bool)), 0, 4, 2)

    dense.assert_derivatives_agree(dense.scalar_of(statespace.smooth), dense.scalar_of(theirs), (system, y))


@pytest.mark.parametrize("varying", [(), EVERYTHING])
def test_draws_have_their_moments_exactly(varying):
    """A draw is affine in its noise, so unit vectors give a root of its covariance."""
    n, m, steps = 3, 2, 5
    system, y = random_system(n, m, steps, varying)
    shock = np.array([1.0, 0.0, -2.0])
    system, y = replace(system, transition_cov=np.outer(shock, shock)), with_gaps(y)
    noises = np.split(np.eye(steps * (n + m) + 1)[:, 1:].reshape(-1, steps, n + m), [n], axis=-1)

    def moments(*draws):
        mean, *others = np.concatenate([x.reshape(len(x), -1) for x in draws], axis=1)
        return mean, (others - mean).T @ (others - mean)

    simulated = kernels.run("simulate", arrays_of(system), *noises)
    assert_agree(moments(*simulated), dense.system_moments(system, steps), 1e-11)
    mean, cov = dense.system_given(system, y, ~np.isnan(y))
    drawn = kernels.run("draw_states", arrays_of(system), y, *noises)
    assert_agree(moments(*drawn), (mean[: steps * n], cov[: steps * n, : steps * n]), 1e-11)


@pytest.mark.parametrize("key", [jax.random.key(0), np.random.default_rng(0)], ids=["jax", "numpy"])
def test_draws_from_a_key(key):
    """Without y, this system's state would overflow."""
    system, y = statespace.System(3.0, 1.0, 1.0, 0.5, 0.0, 1.0), np.sin(np.arange(800.0))
    mean, cov = statespace.smooth(system, y)
    draws = statespace.draw_states(key, system, y, shape=(300,))
    assert draws.shape == (300, 800, 1)
    assert stats.kstest(((draws - mean) / np.sqrt(cov[..., 0]))[:, ::100].ravel(), "norm").pvalue > 1e-3
    states, observed = statespace.simulate(key, system, 3, shape=(2000,))
    assert stats.kstest((observed - states).ravel() / np.sqrt(0.5), "norm").pvalue > 1e-3


def test_a_stationary_start():
    system, _ = random_system(4, 1, 1)
    transition = 0.9999 * system.transition / np.abs(np.linalg.eigvals(system.transition)).max()

    def ours(transition, cov, intercept):
        found = statespace.stationary(transition, cov, np.ones(4), 1.0, state_intercept=intercept)
        return found.initial_mean, found.initial_cov

    def theirs(transition, cov, intercept):
        solved = jnp.linalg.solve(jnp.eye(16) - jnp.kron(transition, transition), (cov + cov.T).ravel() / 2)
        return jnp.linalg.solve(jnp.eye(4) - transition, intercept), solved.reshape(4, 4)

    rest = system.transition_cov, system.state_intercept
    assert_agree(ours(transition, *rest)[1], linalg.solve_discrete_lyapunov(transition, rest[0]), 1e-9)
    dense.assert_derivatives_agree(dense.scalar_of(ours), dense.scalar_of(theirs), (system.transition, *rest))


@pytest.mark.parametrize("ar", [[1.0], [0.5, 0.6], [-1.2]])
def test_coefficients_that_are_not_stationary(ar):
    with pytest.raises(InputError, match="no stationary start"):
        statespace.arma(ar, sd=1.0)
    density = jax.value_and_grad(
        lambda ar, sd: statespace.logpdf(statespace.arma(ar, sd=sd), np.ones(5)), (0, 1)
    )
    value, slopes = density(jnp.array(ar), 1.0)
    assert value == -np.inf
    assert_agree(slopes, (np.zeros(len(ar)), 0.0))


def co2():
    from statsmodels.datasets import co2

    return co2.load().data["co2"].resample("MS").mean().to_numpy()[:150]


@pytest.mark.parametrize("harmonics", [None, 2])
def test_structural_parts_against_statsmodels(harmonics):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y = co2()
    assert np.isnan(y).any()
    system = (
        statespace.local_trend(0.2, 0.01, initial_sd=30.0, initial_level=300.0)
        + statespace.seasonal(12, 0.05, initial_sd=30.0, harmonics=harmonics)
        + statespace.noise(0.3)
    )
    season = {"freq_seasonal": [{"period": 12, "harmonics": 2}]} if harmonics else {"seasonal": 12}
    model = UnobservedComponents(y, "local linear trend", **season)
    model.ssm.initialize_known(300.0 * np.eye(model.k_states)[0], 900.0 * np.eye(model.k_states))
    theirs = model.smooth(np.array([0.3, 0.2, 0.01, 0.05]) ** 2)
    assert_agree(statespace.logpdf(system, y), theirs.llf_obs.sum(), 1e-9)
    assert_agree(statespace.logpdf(system, y, per_step=True), theirs.llf_obs, 1e-9)
    assert_agree(statespace.filter(system, y), (theirs.filtered_state.T, theirs.filtered_state_cov.T), 1e-9)
    assert_agree(statespace.smooth(system, y), (theirs.smoothed_state.T, theirs.smoothed_state_cov.T), 1e-6)
    mean, cov = statespace.forecast(system, y, 24)
    ahead = theirs.get_forecast(24)
    assert_agree((mean.ravel(), cov.ravel()), (ahead.predicted_mean, ahead.var_pred_mean), 1e-9)


@pytest.mark.parametrize(("ar", "ma"), [([0.5, -0.2, 0.1], [0.4]), ([], [0.3, 0.2]), ([0.8], [])])
def test_arma_against_statsmodels(ar, ma):
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    y = np.diff(co2())
    theirs = SARIMAX(y, order=(len(ar), 0, len(ma)), tolerance=0).loglike([*ar, *ma, 1.3**2])
    assert_agree(statespace.logpdf(statespace.arma(ar, ma, sd=1.3), y), theirs)


@pytest.mark.parametrize("initial_sd", [1e3, 1e4])
def test_the_smoother_under_a_wide_start_is_the_exact_diffuse_one(initial_sd):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y = np.append([np.nan], np.sin(np.arange(23.0)))
    trend = statespace.local_trend(0.3, 0.01, initial_sd=initial_sd)
    system = trend + statespace.seasonal(4, 0.05, initial_sd=initial_sd) + statespace.noise(0.5)
    model = UnobservedComponents(y, "local linear trend", seasonal=4, use_exact_diffuse=True)
    theirs = model.smooth(np.array([0.5, 0.3, 0.01, 0.05]) ** 2)
    assert_agree(statespace.smooth(system, y), (theirs.smoothed_state.T, theirs.smoothed_state_cov.T), 1e-6)


def test_the_smoother_at_both_ends_of_a_long_gap():
    """This model reads the same backward, so the level's variance is symmetric in time."""
    y = np.concatenate([np.zeros(40), np.full(3000, np.nan), np.zeros(40)])
    system = statespace.local_trend(0.0, 0.5, initial_sd=1e3) + statespace.noise(0.5)
    variances = statespace.smooth(system, y).cov[20:-20, 0, 0]
    np.testing.assert_allclose(variances, variances[::-1], rtol=1e-5)


def test_a_wide_start_beside_exact_observations():
    y = with_gaps(np.sin(np.arange(60.0))[:, None], 0.1)
    system = statespace.local_level(0.0, initial_sd=100.0) + statespace.arma([0.5], [0.3], sd=0.1)
    expected = blocks(dense.system_given(system_of(system), y, ~np.isnan(y)), 0, 60, 3)
    assert_agree(statespace.smooth(system, y), expected, 1e-8)


def system_of(system):
    """With all the axes that the dense form needs."""
    return statespace.System(**arrays_of(system)._asdict())


def test_the_entries_of_a_list_are_lags():
    y, draws = np.sin(np.arange(9.0)), np.array([[0.5, 0.1], [-0.2, 0.3]])
    expected = [statespace.logpdf(statespace.arma(list(ar), [0.2], sd=1.0), y) for ar in draws]
    for ar in (draws, [draws[:, 0], draws[:, 1]]):
        assert_agree(statespace.logpdf(statespace.arma(ar, [0.2], sd=1.0), y), expected)


def test_every_harmonic_spans_the_patterns_that_add_up_to_zero():
    y = np.tile([3.0, -1.0, 0.5, -2.5], 3)
    system = statespace.seasonal(4, 0.0, initial_sd=100.0, harmonics=2) + statespace.noise(1e-3)
    assert_agree(statespace.forecast(system, y, 4).mean.ravel(), y[:4], 1e-6)


@pytest.mark.parametrize("slope_sd", [0.0, 1e-5, 0.1])
def test_holding_the_covariance_changes_nothing(slope_sd, build):
    """A matrix that is given for each step is never taken as converged."""
    y = with_gaps(np.cumsum(np.random.default_rng(0).normal(size=30_000))[:, None], 1e-4)

    def density(sds, noise_steps):
        trend = statespace.local_trend(sds[0], sds[1], initial_sd=10.0)
        return statespace.logpdf(
            replace(trend, observation_cov=sds[2] ** 2 * np.ones((noise_steps, 1, 1))), y
        )

    held, stepped = (
        dense.derivatives(lambda sds, n=n: density(sds, n), (np.array([0.9, slope_sd, 0.5]),))
        for n in (1, len(y))
    )
    assert_agree(held, stepped, 1e-9)


def test_a_series_too_long_to_record_at_once():
    """Differences of the value, which records nothing, check the gradient."""
    system, y = random_system(12, 1, 60_000)
    y = with_gaps(y, 0.01)

    def density(scale):
        return statespace.logpdf(replace(system, transition=scale * system.transition), y)

    assert_agree(jax.grad(density)(1.0), (density(1 + 1e-5) - density(1 - 1e-5)) / 2e-5, 1e-7)


def test_no_steps_and_no_observations():
    system, y = random_system(3, 2, 4)
    for nothing in (y[:0], np.full_like(y, np.nan)):
        value, slopes = jax.value_and_grad(statespace.logpdf)(system, nothing)
        assert value == 0
        assert not any(x.any() for x in jax.tree.leaves(slopes))
    assert statespace.smooth(system, y[:0]).cov.shape == (0, 3, 3)
    assert statespace.draw_states(np.random.default_rng(0), system, y[:0]).shape == (0, 3)
    first = system.observation @ system.initial_mean + system.observation_intercept
    assert_agree(statespace.forecast(system, y[:0], 1).mean[0], first)


WALK = statespace.System(np.eye(2), np.eye(2), [1.0, 0.5], 1.0, np.zeros(2), np.eye(2))
INDEFINITE = np.array([[1.0, 1.1], [1.1, 1.0]])


@pytest.mark.parametrize(
    "changes",
    [
        {"transition_cov": INDEFINITE},
        {"initial_cov": INDEFINITE},
        {"observation_cov": -0.01},
        {"initial_cov": 1e16 * np.eye(2)},  # no digit of the second step's variance would be right
        {"observation_cov": 0.0, "transition_cov": np.zeros((2, 2)), "initial_cov": np.diag([0.3, 0.7])},
    ],
)
def test_an_invalid_covariance_rejects_the_point(changes):
    system = replace(WALK, **changes)
    value, slopes = jax.value_and_grad(statespace.logpdf, 1)(system, np.ones(3))
    assert value == -np.inf
    assert not slopes.any()
    with pytest.raises(InputError, match="positive semidefinite"):
        statespace.smooth(system, np.ones(3))


@pytest.mark.parametrize(
    ("changes", "y", "message"),
    [
        ({"transition": np.ones((3, 2))}, np.ones(5), r"transition has shape \(3, 2\)"),
        (
            {"transition_cov": np.ones(2)},
            np.ones(5),
            r"transition_cov has shape \(2,\), and must end in \(2, 2\)",
        ),
        ({"observation": np.ones((2, 1))}, np.ones(5), r"observation has shape \(2, 1\)"),
        ({"initial_mean": np.ones(3)}, np.ones(5), "initial_mean has shape"),
        (
            {"observation_cov": np.ones((4, 1, 1))},
            np.ones(5),
            "observation_cov is given for 4 steps, and y has 5",
        ),
        ({"initial_cov": np.tril(INDEFINITE)}, np.ones(5), "initial_cov isn't symmetric"),
        ({"observation": [1.0, np.nan]}, np.ones(5), r"observation\[1\] is nan"),
        (
            {"observation_cov": np.ones((5, 1, 1)), "initial_mean": np.ones((5, 2))},
            np.ones(5),
            "could be time",
        ),
        ({}, np.ones((1, 5)), r"y has shape \(1, 5\), and must be \(steps, 1\)"),
        ({}, [1.0, np.inf], r"y\[1, 0\] is inf"),
        ({"initial_mean": np.ones((3, 2))}, np.ones((2, 5, 1)), r"\(3,\) of initial_mean, \(2,\) of y"),
    ],
)
def test_wrong_arguments_are_named(changes, y, message):
    with pytest.raises(InputError, match=message):
        statespace.logpdf(replace(WALK, **changes), y)


def test_the_ways_to_write_one_series_agree():
    import pandas as pd

    y = np.array([1.0, np.nan, 3.0])
    expected = statespace.logpdf(WALK, y[:, None])
    for given in (y, [1, None, 3], np.ma.masked_equal([1, -99, 3], -99), pd.Series(y), pd.DataFrame(y)):
        assert statespace.logpdf(WALK, given) == expected
    assert_agree(
        statespace.logpdf(replace(WALK, observation_intercept=np.arange(3)), y + np.arange(3)), expected
    )


def test_a_batch_is_one_call():
    y, sds = np.sin(np.arange(3.0)), np.array([0.5, 1.0, 2.0])  # as many as there are steps

    def density(sd):
        level = statespace.local_level(sd, initial_sd=2 * sd)
        return statespace.logpdf(level + statespace.arma([0.5], [0.1], sd=sd) + statespace.noise(0.3), y)

    assert_agree(density(sds), [density(sd) for sd in sds])
    assert_agree(jax.vmap(density)(sds), density(sds))
    assert custom_calls(jax.vmap(density), sds) == 2  # the other is the stationary start


@pytest.mark.parametrize("name", ["logpdf", "per_step", "filter", "smooth", "simulate", "draw_states"])
@pytest.mark.sampled(one_in=6)
def test_the_reference_agrees(name):
    system, y = random_system(3, 2, 6, ("transition", "observation_cov"))
    noises = list(np.split(np.random.default_rng(0).normal(size=(6, 5)), [3], axis=1))
    series = {"simulate": noises, "draw_states": [with_gaps(y), *noises]}.get(name, [with_gaps(y)])
    ours, theirs = (
        jax.jit(jax.value_and_grad(dense.scalar_of(f), (0, 1)))(arrays_of(system), *series)
        for f in (lambda *x: kernels.run(name, *x), getattr(reference, name))
    )
    assert_agree(theirs, ours, 1e-9)


def test_the_stationary_reference_agrees():
    system, _ = random_system(3, 1, 1)
    arrays = system.transition, system.transition_cov, system.state_intercept
    assert_agree(reference.stationary((), *arrays), kernels.stationary_moments(*arrays))
