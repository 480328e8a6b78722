"""The numerical edges that real files have."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import stats

import dualmode as dm
from dualmode import histfactory
from dualmode.histfactory.kernel import from_table as reference
from support.agreement import assert_agree
from support.kernels import SMALL_POINT, small_logpdf, small_model, small_yields
from support.workspaces import MU, counting, modifier, sample, small, workspace


def plain(model):
    table = jnp.asarray(model.table)
    return lambda x: reference.logpdf((*model.sizes, 1), jnp.asarray(x), table, jnp.asarray(model.data))[0]


@pytest.mark.parametrize("count", [0, 1e-8, 0.37, 1, 15.9, 16, 123.5, 2e11])
def test_poisson_term_against_mpmath(count, build):
    own, other = (histfactory.load(counting(n, 1.0, 0.0)) for n in (count, 7))
    for rate in (count + 2 * count**0.5 + 1e-3, 1e-305, 1e-12, 3e14):
        with mpmath.workdps(60):
            n, expected = mpmath.mpf(count), mpmath.mpf(rate)
            exact = float(n * mpmath.log(expected) - expected - mpmath.loggamma(n + 1))
        assert_agree(own.logpdf([rate]), exact, 1e-10)
        assert_agree(other.logpdf([rate], [float(count)]), exact, 1e-10)


def test_exponentials_over_their_whole_range(build):
    spec = workspace({"A": ([1], sample("s", [1.0], modifier("normsys", "a", {"hi": np.e, "lo": 1 / np.e})))})
    alpha = np.concatenate([np.linspace(1, 700, 999), -np.linspace(1, 700, 999)])
    np.testing.assert_allclose(
        histfactory.load(spec).expected_yields(alpha[:, None])[:, 0], np.exp(alpha), 2e-13
    )


@pytest.mark.sampled(one_in=2)
def test_zero_count_at_zero_rate(build):
    model = histfactory.load(counting(0, 3.0, 0.0))
    for logpdf in (model.logpdf, plain(model)):
        assert logpdf(np.zeros(1)) == 0
        assert jax.grad(logpdf)(np.zeros(1)) == -3
        assert jax.hessian(logpdf)(np.zeros(1)) == 0


@pytest.mark.parametrize(("count", "mu"), [(2, 0.0), (2, -1.0), (0, -1.0), (2, np.inf), (0, 1e308)])
def test_impossible_rates_are_minus_infinity(count, mu, build):
    model = histfactory.load(counting(count, 3.0, 0.0))
    values, gradients = jax.vmap(jax.value_and_grad(model.logpdf))(np.array([[mu], [1.0]]))
    assert values[0] == plain(model)([mu]) == -np.inf
    assert_agree(values[1], stats.poisson.logpmf(count, 3))
    assert np.isfinite(gradients).all()


def test_bad_inputs_are_not_hidden():
    model = histfactory.load(counting(2, 3.0, 1.0))
    assert np.isnan(model.logpdf([np.nan]))
    assert np.isnan(model.logpdf([1.0], [np.nan]))
    assert model.logpdf([1.0], [-1.0]) == -np.inf


def test_an_impossible_start_names_channel_and_bin():
    model = histfactory.load(workspace({"SR": ([1, 4], sample("s", [2.0, 0.0], MU))}))
    with pytest.raises(dm.InputError, match="channel 'SR', bin 1: 4 observed"):
        model.check_rates()


def test_negative_nominal_yield_in_one_sample():
    assert_agree(histfactory.load(counting(4, -2.0, 9.0)).logpdf([1.5]), stats.poisson.logpmf(4, 6))


@pytest.mark.sampled(one_in=2)
def test_factors_that_are_exactly_zero(build):
    model, point = small_model(), SMALL_POINT * [1, 0, 0, 1, 1, 1, 1]
    assert_agree(jax.grad(model.logpdf)(point), jax.grad(small_logpdf)(point, model.data))
    assert_agree(jax.hessian(model.logpdf)(point), jax.hessian(small_logpdf)(point, model.data))
    assert_agree(jax.hessian(model.expected_yields)(point), jax.hessian(small_yields)(point))


def with_normsys(hi, lo, **options):
    varied = sample("s", [4.0], modifier("normsys", "a", {"hi": hi, "lo": lo}), MU)
    return histfactory.load(workspace({"A": ([50], varied, sample("b", [60.0]))}), **options)


@pytest.mark.parametrize("code", ["code1", "code4"])
@pytest.mark.parametrize("alpha", [-2.0, -1.0, -0.4, 0.0, 0.4, 1.0, 2.0])
def test_normsys_of_zero_is_the_limit(code, alpha):
    model, near = with_normsys(0, 1.3, normsys=code), with_normsys(1e-200, 1.3, normsys=code)
    point = np.array([1.0, alpha])
    for derive in (lambda f: f, jax.grad, jax.hessian):
        assert_agree(derive(model.logpdf)(point), derive(near.logpdf)(point))


@pytest.mark.parametrize(("normsys", "histosys"), [("code1", "code0"), ("code4", "code2")])
@pytest.mark.sampled(one_in=2)
def test_the_reference_has_the_other_codes(normsys, histosys):
    model = histfactory.load(small(), normsys=normsys, histosys=histosys)
    points = SMALL_POINT * np.array([[a, 1, 1, a, 1, 1, 1] for a in (-4, -0.5, 0, 0.5, 4)])
    native, other = (jax.jit(jax.vmap(jax.value_and_grad(f)))(points) for f in (model.logpdf, plain(model)))
    assert_agree(native, other)


def test_a_code4_factor_through_zero():
    model = with_normsys(1e-3, 30.0)
    points = np.stack([np.ones(41), np.linspace(-1, 1, 41)], axis=1)
    assert model.expected_yields(points).min() < 60
    assert_agree(
        jax.vmap(jax.hessian(model.logpdf))(points), jax.jit(jax.vmap(jax.hessian(plain(model))))(points)
    )


def test_leading_axes_broadcast():
    model = small_model()
    points, toys = SMALL_POINT * np.array([1, 1.01, 1.02])[:, None, None], model.data * np.array([[1], [1.1]])
    expected = jnp.vectorize(small_logpdf, signature="(p),(d)->()")(points, toys)
    assert_agree(model.logpdf(points, toys), expected)
    assert model.expected_data(points).shape == (3, 1, 9)
    with pytest.raises(ValueError, match="last axis of pars must have length 7"):
        model.logpdf(np.ones((7, 3)))
    with pytest.raises(ValueError, match="last axis of data must have length 9"):
        model.logpdf(SMALL_POINT, model.counts)


def test_float32(example):
    point = (example.init + 0.03).astype(np.float32)
    expected = jax.value_and_grad(example.logpdf)(point.astype(float))
    with jax.enable_x64(False):
        found = jax.value_and_grad(example.logpdf)(point)
        fallback = jax.jit(plain(example))(point)
    assert found[0].dtype == found[1].dtype == np.float32
    assert_agree(found, expected, 1e-7)
    assert_agree(fallback, expected[0], 1e-4)


def test_toys_follow_the_model():
    model = small_model()
    toys = np.asarray(model.sample_data(jax.random.key(0), np.tile(SMALL_POINT, (20000, 1))))
    mean = np.asarray(model.expected_data(SMALL_POINT))
    sd = np.array([*np.sqrt(mean[:3]), 1, 0.03, 1, np.sqrt(mean[6]), 3 / 50, 2.5 / 30])
    assert np.abs((toys.mean(0) - mean) / sd).max() < 4 / np.sqrt(len(toys))
    np.testing.assert_allclose(toys.std(0), sd, rtol=0.03)
    assert (toys[:, [0, 1, 2, 6]] % 1 == 0).all()


@pytest.mark.parametrize("rate", [0.5, 999.0, 1001.0, 3e6, 2e11])
def test_counts_are_poisson_at_any_rate(rate):
    counts = np.asarray(histfactory.draw_counts(jax.random.key(1), jnp.full(20000, rate)))
    jitter = np.random.default_rng(0).random(counts.shape)
    uniform = jitter * stats.poisson.cdf(counts, rate) + (1 - jitter) * stats.poisson.cdf(counts - 1, rate)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
