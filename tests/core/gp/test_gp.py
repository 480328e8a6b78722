"""Gaussian processes against a dense normal density, and against celerite2 and tinygp."""

import celerite2
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import stats

from dualmode import InputError, gp
from dualmode.gp import kernels, reference, terms
from support import dense
from support.agreement import assert_agree, custom_calls

TERMS = {
    "oscillator": gp.SHO(1.2, 2.1, 3.5),
    "sum": gp.SHO(0.7, 1.1, 0.3) + gp.Matern52(1.1, 0.8) + gp.Exponential(0.4, 3.0),
    "product": (gp.Cosine(1.1, 1.7) + 0.4 * gp.Exponential(1.0, 0.9)) * gp.Matern32(0.8, 4.0),
    "exponential": gp.Exponential(1.3, 0.7),
    "matern32": gp.Matern32(0.9, 1.4),
    "matern52": gp.Matern52(1.4, 2.2),
    "cosine": gp.Cosine(0.8, 1.3),
    "overdamped": gp.SHO(1.2, 2.1, 0.05),
    "rotation": gp.Rotation(1.1, 2.3, 0.8, 1.5, 0.4),
    "three oscillators": gp.Rotation(1.1, 2.3, 0.8, 1.5, 0.4) + gp.SHO(0.3, 5.0, 0.7),
    "triple product": gp.Matern52(1.0, 5.0) * gp.SHO(1.1, 1.0, 2.0) * gp.Exponential(0.9, 7.0),
}
every_term = pytest.mark.parametrize("term", TERMS.values(), ids=TERMS)
SUM = TERMS["sum"]


def series(n, seed=0):
    """Gaps from a hundredth to ten times the terms' scales."""
    rng = np.random.default_rng(seed)
    return np.cumsum(10 ** rng.uniform(-2, 1, n)), rng.normal(size=n), rng.uniform(0.05, 0.5, n)


def shuffled(*arrays):
    order = np.random.default_rng(1).permutation(len(arrays[0]))
    return [x[order] for x in arrays]


@pytest.mark.parametrize("name", TERMS)
@pytest.mark.sampled(one_in=2)
def test_the_density_and_its_derivatives_are_a_dense_normals(name):
    seed = list(TERMS).index(name)
    rng = np.random.default_rng(seed)
    term = jax.tree.map(lambda x: x * rng.uniform(0.8, 1.2), TERMS[name])
    t, y, diag = series(int(rng.integers(2, 150)), seed)
    point = (term, *shuffled(t, y, diag)) if seed % 3 == 1 else (term, t, y, diag if seed % 3 else 0.2)
    dense.assert_derivatives_agree(gp.logpdf, dense.process_logpdf, point)


@every_term
@pytest.mark.quick
def test_values_and_predictions_in_numpy(term, build):
    t, y, diag = shuffled(*series(70))
    t_new = np.array([t[3], -5.0, t.max() + 1, t[3], t.mean(), 1e4])
    assert_agree(gp.logpdf(term, t, y, diag), dense.process_logpdf(term, t, y, diag))
    prediction = gp.predict(term, t, y, diag, t_new)
    assert type(prediction.mean) is np.ndarray
    assert_agree(prediction, dense.process_prediction(term, t, y, diag, t_new), 1e-10)


def test_predictions_have_derivatives():
    t, y, diag = series(9)
    point = (TERMS["product"], t, y, diag, np.array([t[4] + 0.003, -1.0]))
    dense.assert_derivatives_agree(
        dense.scalar_of(gp.predict), dense.scalar_of(dense.process_prediction), point
    )


@pytest.mark.parametrize("quality", [0.5, 0.5 - 1e-12, 0.5 + 1e-7, 0.5 - 1e-4, 0.51])
def test_an_oscillator_is_smooth_through_critical_damping(quality):
    t, y, diag = series(4)

    def exact(quality):
        damping = 1 / quality
        drift = mpmath.matrix([[0, 2], [-2, -2 * damping]])
        cov = mpmath.matrix([[mpmath.expm(drift * abs(a - b))[0, 0] for a in t] for b in t]) + mpmath.diag(
            diag
        )
        square = mpmath.fdot(y, mpmath.lu_solve(cov, y))
        return -(square + mpmath.log(mpmath.det(2 * mpmath.pi * cov))) / 2

    def ours(quality):
        return gp.logpdf(gp.SHO(1.0, 2.0, quality), t, y, diag)

    with mpmath.workdps(25):
        expected = [float(x) for x in mpmath.diffs(exact, mpmath.mpf(quality), 2)]
    assert_agree([ours(quality), jax.grad(ours)(quality), jax.hessian(ours)(quality)], expected)


@pytest.mark.parametrize(
    ("term", "theirs"),
    [
        (TERMS["oscillator"], celerite2.terms.SHOTerm(sigma=1.2, w0=2.1, Q=3.5)),
        (TERMS["overdamped"], celerite2.terms.SHOTerm(sigma=1.2, w0=2.1, Q=0.05)),
        (TERMS["rotation"], celerite2.terms.RotationTerm(sigma=1.1, period=2.3, Q0=0.8, dQ=1.5, f=0.4)),
    ],
)
def test_against_celerite2(term, theirs):
    t, y, diag = series(500)
    t_new = np.linspace(-3, t[-1] + 3, 40)
    process = celerite2.GaussianProcess(theirs, t, diag=diag)
    assert_agree(gp.logpdf(term, t, y, diag), process.log_likelihood(y))
    assert_agree(gp.predict(term, t, y, diag, t_new), process.predict(y, t_new, return_var=True), 1e-10)


@pytest.mark.slow
def test_against_tinygp():
    tinygp = pytest.importorskip("tinygp")
    quasisep = tinygp.kernels.quasisep
    theirs = quasisep.Matern52(0.8, 1.1) + quasisep.Exp(3.0, 0.4)
    theirs += quasisep.Cosine(1.7, 1.1) * quasisep.Matern32(4.0, 0.8)
    term = gp.Matern52(1.1, 0.8) + gp.Exponential(0.4, 3.0) + gp.Cosine(1.1, 1.7) * gp.Matern32(0.8, 4.0)
    t, y, diag = series(200)
    t_new = np.linspace(-3, t[-1] + 3, 40)
    density, given = tinygp.GaussianProcess(theirs, t, diag=diag).condition(y, t_new, diag=0.0)
    assert_agree(gp.logpdf(term, t, y, diag), density)
    assert_agree(gp.predict(term, t, y, diag, t_new), (given.loc, given.variance), 1e-9)


@every_term
def test_draws_have_the_covariance_exactly(term):
    """A draw is linear in its noise, so unit vectors give a root of the matrix."""
    t, _, diag = shuffled(*series(12))
    kinds, parameters = terms.flatten(term)
    [root] = kernels.run("colour", kinds, parameters, t, np.eye(12), diag)
    assert_agree(root.T @ root, dense.process_matrix(term, t) + np.diag(diag), 1e-12)


@pytest.mark.parametrize("key", [jax.random.key(0), np.random.default_rng(0)], ids=["jax", "numpy"])
def test_draws_from_a_key(key):
    t, _, diag = series(5)
    draws = gp.draw(key, gp.Matern32(np.array([1.0, 3.0]), 2.0), t, diag, shape=(4000,))
    assert draws.shape == (4000, 2, 5)
    root = np.linalg.cholesky(dense.process_matrix(gp.Matern32(3.0, 2.0), t) + np.diag(diag))
    assert stats.kstest(np.linalg.solve(root, draws[:, 1].T).ravel(), "norm").pvalue > 1e-3


@every_term
def test_draws_without_noise_on_a_fine_grid(term):
    """The covariance matrix is singular to rounding, and a time is repeated."""
    t = np.append(np.linspace(0, 0.5, 400), 0.5)
    kinds, parameters = terms.flatten(term)
    [root] = kernels.run("colour", kinds, parameters, t, np.eye(len(t)), np.zeros(1))
    assert_agree(root.T @ root, dense.process_matrix(term, t), 1e-5)


@every_term
@pytest.mark.parametrize(
    "t",
    [
        2.46e6 + np.array([0.0, 0.0007, 0.0014, 0.9, 3.1]),
        np.array([0.0, 1.0, 1.0, 1.0, 2.5]),
        np.array([0.0, 0.3, 4e6, 4e6 + 0.5, 9e6]),
        np.array([4.0]),
    ],
    ids=["julian", "repeated", "gaps", "one"],
)
def test_untidy_times(term, t):
    y, t_new = np.cos(np.arange(len(t))), t[-1:] + 0.25
    assert_agree(gp.logpdf(term, t, y, 0.1), dense.process_logpdf(term, t, y, 0.1), 1e-8)
    assert_agree(gp.predict(term, t, y, 0.1, t_new), dense.process_prediction(term, t, y, 0.1, t_new), 1e-8)


def test_derivatives_with_repeated_times_and_long_gaps():
    t = 2.46e6 + np.array([0.0, 0.3, 0.3, 4e6, 4e6 + 0.5])
    ours, theirs = (lambda term, y, diag, f=f: f(term, t, y, diag) for f in (gp.logpdf, dense.process_logpdf))
    dense.assert_derivatives_agree(ours, theirs, (SUM + TERMS["oscillator"], np.cos(t), 0.1))


@pytest.mark.parametrize("n", [5, 67, 700])
@pytest.mark.parametrize("term", [TERMS["oscillator"], gp.Matern52(1.0, 30.0), TERMS["cosine"] + SUM])
def test_lanes_are_joined_however_long_the_memory(term, n):
    """The first term forgets within a lane's part of the series, and the last never does."""
    t, y, diag = series(n)
    cov = np.asarray(jax.jit(dense.process_matrix)(term, t)) + np.diag(diag)
    solved, inverse = np.linalg.solve(cov, y), np.linalg.inv(cov)
    expected = stats.multivariate_normal.logpdf(y, cov=cov), (-solved, (solved**2 - np.diag(inverse)) / 2)
    assert_agree(jax.value_and_grad(gp.logpdf, (2, 3))(term, t, y, diag), expected, 1e-11)


def test_no_points():
    none = np.zeros(0)
    value, slopes = jax.value_and_grad(gp.logpdf)(SUM, none, none, 0.1)
    assert value == 0
    assert not np.any(jax.tree.leaves(slopes))
    assert_agree(
        gp.predict(SUM, none, none, none, [1.0]), (np.zeros(1), np.array([0.7**2 + 1.1**2 + 0.4**2]))
    )
    assert gp.predict(SUM, [1.0], [1.0], 0.1, none).mean.shape == (0,)
    assert gp.draw(jax.random.key(0), SUM, none).shape == (0,)


def test_a_series_too_long_to_record_at_once():
    """Its pieces are independent, so the gradient is a sum of short ones."""
    t, y, diag = series(1000)
    copies = 150
    long = (t + 2.0**15 * np.arange(copies)[:, None]).ravel(), np.tile(y, copies), np.tile(diag, copies)
    gradient = jax.value_and_grad(gp.logpdf, (0, 2))
    (value, (by_term, by_y)), (total, (by_all, by_long_y)) = gradient(SUM, t, y, diag), gradient(SUM, *long)
    assert_agree((total, by_all), jax.tree.map(lambda x: copies * x, (value, by_term)), 1e-8)
    assert_agree(by_long_y, np.tile(by_y, copies), 1e-6)


@pytest.mark.parametrize(
    ("term", "t", "diag"),
    [
        (SUM, [0.0, 1.0, 2.0], -3.0),
        (SUM, [0.0, 1.0, 1.0], 0.0),
        (gp.Cosine(1.0, 2.3), [0.0, 1.0, 2.0], 0.0),
        (gp.Matern32(1.0, -2.0), [0.0, 1.0, 2.0], 0.1),
        (gp.SHO(1.0, 2.0, np.nan), [0.0, 1.0, 2.0], 0.1),
        (-1.0 * SUM, [0.0, 1.0, 2.0], 10.0),
    ],
)
def test_a_covariance_that_is_not_positive_definite_rejects_the_point(term, t, diag):
    y = jnp.array([0.1, 0.5, -0.2])
    value, slopes = jax.value_and_grad(gp.logpdf, 2)(term, t, y, diag)
    assert value == -np.inf
    assert not slopes.any()
    with pytest.raises(InputError, match="isn't positive definite"):
        gp.predict(term, t, np.asarray(y), diag, [0.5])


T, Y = np.arange(4.0), np.ones(4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((SUM, T, Y[:3], 0.1), r"y has shape \(3,\)"),
        ((SUM, T, Y, Y[:3]), r"diag has shape \(3,\), and t has 4"),
        ((SUM, T[:, None], Y[:, None], 0.1), r"t has shape \(4, 1\)"),
        ((SUM, T, Y, 0.1 * np.eye(4)), r"diag has shape \(4, 4\), which would make a batch"),
        ((SUM, 2**60 + np.arange(4), Y, 0.1), "which floats would round"),
        ((SUM, 1.0, Y, 0.1), "t must be an array"),
        ((SUM, T, [1, np.nan, 1, 1], 0.1), r"y\[1\] is nan; leave that point out"),
        ((SUM, T, np.ma.masked_equal(T, 2), 0.1), r"y\[2\] is nan"),
        ((SUM, [0, 1, np.inf, 3], Y, 0.1), r"t\[2\] is inf"),
        ((SUM, T.astype("M8[D]"), Y, 0.1), "t holds dates"),
        ((SUM, T, Y, None), "diag must be an array of real numbers"),
        ((gp.Matern32(np.ones(2), 1.0), T, np.ones((3, 4)), 0.1), r"\(2,\) of term, \(3,\) of y"),
        ((gp.Matern32(np.ones(2), np.ones(3)), T, Y, 0.1), "Matern32's scale"),
        ((T, SUM, Y, 0.1), "term must be one of"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        gp.logpdf(*arguments)


def test_a_batch_is_one_call():
    t, y, diag = series(20)
    scales, ys = np.array([[0.5], [2.0]]), np.stack([y, -2 * y, y**2])

    def batched(scales):
        return gp.logpdf(gp.Matern52(1.0, scales) + gp.Cosine(0.3, 2.0), t, ys, diag)

    term = gp.Matern52(1.0, 2.0) + gp.Cosine(0.3, 2.0)
    assert_agree(batched(scales)[1, 2], dense.process_logpdf(term, t, ys[2], diag))
    assert_agree(jax.vmap(batched)(scales), batched(scales))
    assert custom_calls(jax.grad(lambda x: jax.vmap(batched)(x).sum()), scales) == 1


def test_julian_dates_in_float32_get_a_warning():
    with pytest.warns(UserWarning, match="rounded its times to multiples of 0.25"):
        gp.logpdf(SUM, np.float32(2.46e6 + T), Y, 0.1)


@pytest.mark.parametrize("term", [gp.Exponential(1e4, 1e9), gp.Matern52(1e4, 300.0)])
def test_a_predicted_variance_far_below_that_of_the_process(term):
    """Just before the first point and just before the end of a gap, the later points do all the work."""
    t = np.append(np.arange(8.0), 1e10 + np.arange(8.0))
    t_new = t[[0, 8]] - 0.25

    def covariance(a, b):
        r = abs(mpmath.mpf(a) - b) / term.scale * (mpmath.sqrt(5) if isinstance(term, gp.Matern52) else 1)
        return 10**8 * mpmath.exp(-r) * (1 + r + r**2 / 3 if isinstance(term, gp.Matern52) else 1)

    with mpmath.workdps(40):
        inverse = (mpmath.matrix([[covariance(a, b) for a in t] for b in t]) + mpmath.eye(16)) ** -1
        crosses = [mpmath.matrix([covariance(a, b) for a in t]) for b in t_new]
        expected = [float(10**8 - (cross.T * inverse * cross)[0]) for cross in crosses]
    assert_agree(gp.predict(term, t, np.zeros(16), 1.0, t_new).variance, expected, 1e-6)


def test_julian_dates_survive_float32():
    t, y, diag = series(30)
    t = 2.46e6 + t / 100
    with jax.enable_x64(False), pytest.warns(UserWarning, match="float64 is off"):
        found = gp.logpdf(gp.Matern32(jnp.array(1.0), 0.02), t, y, diag)
    assert_agree(found, dense.process_logpdf(gp.Matern32(1.0, 0.02), t, y, diag), 1e-5)


@pytest.mark.parametrize("name", ["logpdf", "predict", "colour"])
@pytest.mark.sampled(one_in=3)
def test_the_reference_agrees(name):
    kinds, parameters = terms.flatten(SUM + TERMS["product"])
    arrays = [parameters, *shuffled(*series(15)), *[np.array([3.0, -1.0])] * (name == "predict")]

    def plain(parameters, *rest):
        return getattr(reference, name)(reference.dynamics(kinds, parameters), *rest)

    def native(*arrays):
        return kernels.run(name, kinds, *arrays)

    ours, theirs = (jax.jit(jax.value_and_grad(dense.scalar_of(f), range(4))) for f in (native, plain))
    assert_agree(theirs(*arrays), ours(*arrays), 1e-9)
