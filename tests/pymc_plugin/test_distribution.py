"""The arguments of `distribution`. `conformance/test_pymc.py` compares its results with PyMC's own."""

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.distribution import support_point
from pymc.distributions.moments.means import mean
from scipy import stats

import dualmode_pymc as dp
from support.agreement import assert_agree
from support.pymc_twins import CASES
from support.pytensor_graphs import BACK_ENDS, without_c  # noqa: F401

QUICK = {"mode": BACK_ENDS["perform"]}

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("without_c")]


def normal():
    return CASES["normal-pytensor"]().ours


def decay(x, rate):
    return pt.log(rate) - rate * x


def test_parameters_by_name_or_position():
    with pm.Model():
        variables = [normal()("x", mu=1, sigma=2), normal()(name="y", sigma=2, mu=1, initval=0.5)]
    for rv in [*variables, normal().dist(1, sigma=2), normal().dist(1, 2, size=())]:
        assert_agree(pm.logp(rv, 0.3).eval(**QUICK), stats.norm.logpdf(0.3, 1, 2))


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ((0,), {}, "missing.*'sigma'"),
        ((0, 1), {"tau": 1}, "'tau'.*parameters are mu, sigma"),
        ((0, 1), {"mu": 1}, "multiple values.*'mu'"),
        ((0, 1, 2), {}, "too many"),
    ],
)
def test_wrong_parameters_are_named(args, keywords, message):
    with pytest.raises(TypeError, match=message):
        normal().dist(*args, **keywords)
    with pm.Model(), pytest.raises(TypeError, match=message):
        normal()("x", *args, **keywords)


def test_wrong_definitions_are_refused():
    for name in ("shape", "size", "observed", "name", "dims"):
        with pytest.raises(ValueError, match=f"'{name}'.*rename it"):
            dp.distribution(decay, params=[name])
    with pytest.raises(TypeError, match="doesn't fit 1 parameters"):
        dp.distribution(decay, params=["rate"], signature="(),(),()->()")
    with pytest.raises(TypeError, match="mean must be a function"):
        dp.distribution(decay, mean=1.0)
    with pytest.raises(TypeError, match=r"can't take rate=.*params="):
        dp.distribution(decay).dist(rate=1.0)
    with pytest.raises(ValueError, match="mean handles one event"):
        mean(dp.distribution(decay, mean=lambda rate: rate * np.ones(2)).dist(1.0))
    sizeless = dp.distribution(decay, random=lambda rate, rng, size: rng.exponential(1 / rate))
    with pytest.raises(ValueError, match=r"must give \(4,\)"):
        pm.draw(sizeless.dist(1.0, size=4), **QUICK)


@pytest.mark.parametrize(
    ("argument", "use"),
    [
        ("logcdf", lambda rv: pm.logcdf(rv, 1.0)),
        ("logcdf", lambda rv: pm.logp(pm.Censored.dist(rv, None, 2.0), 1.0)),
        ("logcdf", lambda rv: pm.logp(pm.Truncated.dist(rv, None, 2.0), 1.0)),
        ("icdf", lambda rv: pm.icdf(rv, 0.5)),
        ("mean", mean),
        ("random", lambda rv: pm.draw(rv, **QUICK)),
        ("random", lambda rv: pm.draw(rv, mode="JAX")),
    ],
)
@pytest.mark.filterwarnings("ignore:The RandomType SharedVariables")
def test_what_is_lacking_is_named(argument, use):
    with pytest.raises(NotImplementedError, match=f"pass {argument}= to distribution"):
        use(dp.distribution(decay, support="positive").dist(2.0))


def test_the_start_needs_neither_a_finite_mean_nor_draws():
    family = dp.distribution(decay, support="positive", mean=lambda rate: 1 / rate)
    assert_agree(support_point(family.dist([0.25, 0.0])).eval(**QUICK), [4.0, 1.0])
    bare = dp.distribution(decay, support=(2, None))
    mixture = pm.Mixture.dist([0.5, 0.5], [bare.dist(1.0), bare.dist(2.0)], size=2)
    assert_agree(support_point(mixture).eval(**QUICK), [3.0, 3.0])


def test_a_density_that_ignores_its_value_counts_each_observation():
    uniform = dp.distribution(lambda x, width: -pt.log(width))
    with pm.Model() as model:
        uniform("x", 2.0, observed=[0.1, 0.2, 0.3])
    assert_agree(model.logp().eval(**QUICK), -3 * np.log(2))


def test_a_density_in_terms_is_summed_over_the_event():
    vector = dp.distribution(decay, signature="(n),(n)->()")
    rates, value = np.array([[1.0, 2.0], [3.0, 0.5]]), np.array([0.2, 0.7])
    mixture = pm.Mixture.dist([0.3, 0.7], vector.dist(rates))
    expected = np.log(stats.expon.pdf(value, scale=1 / rates).prod(-1) @ [0.3, 0.7])
    assert_agree(pm.logp(mixture, value).eval(**QUICK), expected)


@pytest.mark.parametrize("back_end", ["perform", "jax"])
def test_an_event_of_the_wrong_length_is_refused(back_end):
    """The kernel itself would broadcast it."""
    family, counts, rates = CASES["poissons"]().ours, pt.lvector(), pt.dvector()
    logp = pm.logp(family.dist(rates), counts)
    with pytest.raises((AssertionError, ValueError), match=r"(?i)shape"):
        logp.eval({counts: [2], rates: [1.0, 2.0, 3.0]}, mode=BACK_ENDS[back_end])
    with pytest.raises(ValueError, match="'n' is 2 in one place and 3"):
        pm.logp(family.dist([1.0, 2.0, 3.0]), [1, 2])


def test_a_truncated_discrete_variable_stays_discrete():
    geometric = dp.distribution(
        lambda k, p: k * pt.log1p(-p) + pt.log(p),
        support="nonnegative_integer",
        logcdf=lambda k, p: pt.log1mexp((k + 1) * pt.log1p(-p)),
        icdf=lambda q, p: pt.ceil(pt.log1p(-q) / pt.log1p(-p)) - 1,
    )
    draws = pm.draw(pm.Truncated.dist(geometric.dist(0.5), 1, 2, size=2000), random_seed=0, **QUICK)
    assert draws.dtype == np.int64
    assert np.bincount(draws) / 2000 == pytest.approx([0, 2 / 3, 1 / 3], abs=0.04)


def test_a_censored_model_pickles():
    with pm.Model() as model:
        lifetime = CASES["exponential-numpy"]().ours.dist(lam=pm.HalfFlat("rate"))
        pm.Censored("t", lifetime, None, 1.5, observed=[0.5, 1.5])
    logp = cloudpickle.loads(cloudpickle.dumps(model)).compile_logp(jacobian=False, **QUICK)
    assert_agree(logp({"rate_log__": np.log(2)}), np.log(2) - 1 - 3)


def test_bounds_may_be_a_list_and_must_rise():
    with pytest.raises(ValueError, match="lower bound comes first"):
        dp.distribution(lambda x, rate: -rate * x, support=[1, 0])
