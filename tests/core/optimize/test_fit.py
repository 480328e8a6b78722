import iminuit
import jax
import numpy as np
import pytest
from scipy import optimize

import dualmode as dm
from dualmode import histfactory
from dualmode.contract import Rule, Term, evaluate
from support import published
from support.agreement import assert_agree
from support.kernels import small_model
from support.workspaces import MU, counting, modifier, sample, workspace


def minuit(model):
    """As pyhf runs it, but on our likelihood. `benchmarks/fit.py` compares with pyhf itself."""

    def both(x):
        return evaluate(
            Term(model.density_kernel(), Rule.value_and_grad, (0, 1), (x, model.table, model.data))
        )

    search = iminuit.Minuit(lambda x: -2 * both(x)[0], model.init, grad=lambda x: -2 * both(x)[1])
    search.limits, search.fixed, search.strategy = model.bounds.tolist(), model.fixed.tolist(), 0
    return -search.migrad(100000).fval / 2


@pytest.mark.parametrize("name", published.NAMES)
def test_published_workspaces(name):
    model = published.model(name)
    fit = dm.fit(model)
    assert fit.converged
    assert fit.logpdf >= minuit(model) - 1e-4
    pars = np.asarray(fit.pars)
    free = ~model.fixed & (model.bounds[:, 0] < pars) & (pars < model.bounds[:, 1])
    steps = 1e-4 * np.diag(fit.errors)[free]
    above, below = (
        model.as_problem().density().value_and_grad(pars + s)[1][:, free] for s in (steps, -steps)
    )
    covariance = np.linalg.inv((below - above) / (2 * steps.sum(1, keepdims=True)))
    np.testing.assert_allclose(np.asarray(fit.errors)[free], np.sqrt(np.diag(covariance)), rtol=1e-3)
    assert not np.asarray(fit.covariance)[~free].any()
    assert_agree(np.diag(fit.correlations), 1.0 * free)


@pytest.mark.quick
def test_counting_experiment_in_closed_form():
    model = histfactory.load(counting(25, 2.0, 9.0))
    with pytest.warns(dm.FitWarning, match="1 of 4 fits did not converge"):
        fit = dm.fit(model, data=[[25.0], [4.0], [0.0], [np.nan]])
    assert np.isnan(fit.errors[3]).all()
    assert fit.converged.tolist() == [True, True, True, False]
    assert_agree(fit.pars[:3, 0], [8.0, 0.0, 0.0], 1e-5)  # the last two on their bound
    assert_agree(fit.errors[:3, 0], [2.5, 0.0, 0.0], 1e-5)


def test_steps_into_minus_infinity():
    model = histfactory.load(counting(0.01, 2.0, 9.0))
    fit = dm.fit(model, init={"mu": 9.0}, bounds={"mu": (-50, 50)})
    assert fit.converged
    assert_agree(fit.pars, [(0.01 - 9) / 2], 1e-6)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["numpy", "jax"])
def test_a_saddle_is_left(transform):
    problem = dm.Problem(lambda x: -(x[0] ** 2) - (x[1] ** 2 - 1) ** 2, np.zeros(2), bounds=(-5, 5))
    found = transform(lambda init: dm.fit(problem, init=init))(np.zeros(2))
    assert found.converged
    assert_agree(abs(found.pars), [0.0, 1.0], 1e-5)


def test_a_parameter_with_no_effect_has_an_infinite_error():
    idle = sample("empty", [0.0], modifier("normfactor", "idle"))
    with pytest.warns(dm.FitWarning, match="the data leave 'idle' open"):
        fit = dm.fit(histfactory.load(workspace({"SR": ([4], sample("s", [2.0], MU), idle)})))
    assert fit.converged
    assert fit.errors.tolist() == [np.inf, pytest.approx(1, rel=1e-4)]


def test_a_thousand_toys_and_a_profile_scan_under_jit():
    model = small_model()
    toys = model.sample_data(jax.random.key(0), np.tile(model.init, (1000, 1)))
    mus = np.linspace(0, 3, 1000)
    fits = jax.jit(jax.vmap(lambda data, mu: dm.fit(model, data=data, fixed={"mu": mu})))(toys, mus)
    assert fits.converged.all()
    assert_agree(fits.pars[:, 2], mus, 0)
    cost = jax.jit(jax.value_and_grad(lambda x, data: -model.logpdf(x, data)))
    for i in (0, 500, 999):
        bounds = np.where(np.arange(7)[:, None] == 2, mus[i], model.bounds)
        best = optimize.minimize(cost, model.init, (toys[i],), jac=True, bounds=bounds, tol=1e-14)
        assert_agree(fits.logpdf[i], -best.fun, 1e-7)


def test_float32_is_pointed_out():
    with jax.enable_x64(False), pytest.warns(UserWarning, match="float64 is off"):
        fit = dm.fit(histfactory.load(counting(25, 2.0, 9.0)))
    assert fit.converged
    assert_agree(fit.pars, [8.0], 0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"mU": 1}}, "nearest names are 'mu'"),
        ({"init": np.ones(3)}, "init has shape"),
        ({"init": {"mu": 11}}, "'mu' starts at 11"),
        ({"data": {"SR": [1, 2]}}, "data must be an array"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(dm.InputError, match=message):
        dm.fit(small_model(), **options)


def test_the_command(dualmode, small_file):
    report, fit = dualmode("fit", small_file, "--json").json, dm.fit(small_model())
    assert (report["converged"], report["logpdf"]) == (True, fit.logpdf)
    assert report["parameters"]["mu"] == {"value": fit.pars[2], "error": fit.errors[2]}
    assert "POI: mu = " in dualmode("fit", small_file).out


def test_a_factor_of_a_signal_that_is_held_at_zero_and_a_start_outside_new_bounds():
    signal = sample("s", [5.0], MU, modifier("normfactor", "k"))
    model = histfactory.load(
        workspace({"SR": ([9], signal, sample("b", [2.0], modifier("normfactor", "b")))})
    )
    with pytest.warns(dm.FitWarning, match="'k' open"):
        fit = dm.fit(model, fixed={"mu": 0.0}, bounds={"b": (2, 8)})
    assert fit.converged
    assert dict(zip(model.par_names, fit.errors.tolist(), strict=True)) == {
        "b": pytest.approx(1.5, rel=1e-4),
        "k": np.inf,
        "mu": 0,
    }


def test_a_kink_on_the_lower_bound_is_left():
    shift = modifier("histosys", "a", {"hi_data": [60.0], "lo_data": [55.0]})
    model = histfactory.load(workspace({"SR": ([70], sample("b", [50.0], shift))}), histosys="code0")
    assert_agree(dm.fit(model, bounds={"a": (0, 5)}).pars, [np.roots([1, 15, -20]).max()], 1e-5)
