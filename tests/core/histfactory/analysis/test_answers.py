"""Intervals, profiles, significance, rankings, breakdowns, goodness of fit and yield tables."""

import json
import pickle

import cabinetry
import jax
import jax.numpy as jnp
import numpy as np
import pyhf
import pytest
from scipy import optimize, stats

import dualmode as dm
from dualmode import histfactory
from support import published
from support.agreement import assert_agree
from support.workspaces import MU, counting, modifier, sample, small, workspace

WIDE = {"mu": (-10, 10)}


@pytest.fixture(scope="module")
def model():
    return histfactory.load(small())


@pytest.fixture(autouse=True)
def _pyhf_as_it_was():
    before = pyhf.get_backend()
    yield
    pyhf.set_backend(*before)


def poisson_q(count, rate):
    return 2 * (rate - count - count * np.log(rate / count))


@pytest.mark.parametrize("level", [0.6827, 0.95])
def test_an_interval_in_closed_form(level):
    def excess(mu):
        return poisson_q(16, 2 * mu + 5) - stats.chi2.ppf(level, 1)

    found = dm.interval(histfactory.load(counting(16, 2.0, 5.0)), level=level, bounds={"mu": (0, 50)})
    assert_agree(np.array(found), [optimize.brentq(excess, 0, 5.5), optimize.brentq(excess, 5.5, 50)], 1e-5)
    assert (found.name, found.best, found.bounded) == ("mu", pytest.approx(5.5), (False, False))


def test_an_interval_ends_at_a_bound_and_says_so():
    model = histfactory.load(counting(5, 2.0, 5.0))
    assert dm.interval(model).bounded == (True, False)
    with pytest.warns(dm.FitWarning, match="ends at 0.5, its bound"):
        assert dm.interval(model, bounds={"mu": (0, 0.5)}) == (0, 0.5)
    with pytest.warns(dm.FitWarning, match="inf, as the data leave it open"):
        assert dm.interval(dm.Problem(lambda x: -((x[0] + x[1]) ** 2), [0.0, 0.0]), "x[0]") == (
            -np.inf,
            np.inf,
        )


def test_an_interval_ends_where_a_rate_would_be_negative():
    found = dm.interval(histfactory.load(counting(0, 2.0, 5.0)), bounds=WIDE)
    assert_agree(np.array(found), [-2.5, -2.25], 1e-4)


def test_profiles_of_a_correlated_normal():
    covariance = np.array([[1.0, 0.6, 0.3], [0.6, 2.0, -0.5], [0.3, -0.5, 1.5]])
    problem = dm.Problem(lambda x: -x @ jnp.linalg.solve(covariance, x) / 2, np.ones(3), names=list("abc"))
    a, b = np.array([-1.0, 0.5, 2.0]), np.array([0.0, 1.0])
    assert_agree(dm.profile(problem, {"b": a}).q, a**2 / 2, 1e-7)
    found, grid = dm.profile(problem, {"a": a, "b": b}), np.stack(np.meshgrid(a, b, indexing="ij"), -1)
    assert_agree(np.asarray(found), (grid @ np.linalg.inv(covariance[:2, :2]) * grid).sum(-1), 1e-7)
    assert found.to_frame().loc[(2.0, 1.0), "q"] == found.q[2, 1]


@pytest.mark.parametrize("points", [2, 500], ids=["in turn", "compiled"])
def test_a_profile_that_crosses_a_better_maximum_is_measured_from_that(points):
    problem = dm.Problem(lambda x: -((x[0] ** 2 - 1) ** 2) + x[0] / 2, [-1.0])
    found = dm.profile(problem, {"x[0]": np.linspace(-1, 1, points)})
    assert found.best["x[0]"] > 1
    assert found.q[0] - found.q[-1] == pytest.approx(2)


def test_significance_in_closed_form():
    found = dm.significance(histfactory.load(counting(130, 20.0, 100.0)))
    assert (found.observed, found.expected) == pytest.approx(np.sqrt(poisson_q(np.array([130, 120]), 100)))
    assert found.p_value == pytest.approx(stats.norm.sf(found.observed))
    assert dm.significance(histfactory.load(counting(90, 20.0, 100.0))).p_value == 0.5


@pytest.mark.parametrize("signal", [1e-8, 1e-30, 1e12])
@pytest.mark.filterwarnings("ignore::dualmode.AsymptoticWarning")
def test_the_poi_has_no_ceiling_and_no_floor(signal):
    """7.6340317 events, from the closed-form profile."""
    samples = sample("s", [signal], MU), sample("b", [6.0], modifier("shapesys", "g", [1.5]))
    limit = dm.cls_limit(histfactory.load(workspace({"SR": ([7], *samples)}))).observed
    assert limit * signal == pytest.approx(7.6340317, rel=1e-5)


def check_against_cabinetry(document, model, most_ranked):
    """cabinetry ranks only what isn't fixed, which for speed is the largest few of ours."""
    pyhf.set_backend("jax")
    theirs = pyhf.Workspace(document, validate=False)
    peer = theirs.model(validate=False)
    data, poi = theirs.data(peer), peer.config.poi_name
    model = model.with_bounds({poi: (-10, 10)})
    options = {"par_bounds": model.bounds.tolist(), "strategy": 1, "tolerance": 1e-4}
    fit = cabinetry.fit.fit(peer, data, minos=poi, goodness_of_fit=True, **options)
    interval = dm.interval(model)
    for end, is_bound, theirs in zip(interval, interval.bounded, fit.minos_uncertainty[poi], strict=True):
        assert is_bound or end - interval.best == pytest.approx(theirs, rel=5e-3)
    assert not interval.bounded[1]
    assert dm.goodness_of_fit(model).p_value == pytest.approx(fit.goodness_of_fit, rel=2e-3)
    significance, found = cabinetry.fit.significance(peer, data, tolerance=0.01), dm.significance(model)
    assert found.observed == pytest.approx(significance.observed_significance, abs=3e-3)
    assert found.expected == pytest.approx(significance.expected_significance, abs=3e-3)

    widths = cabinetry.model_utils.prefit_uncertainties(peer)
    for name, impact in list(dm.ranking(model).items())[:most_ranked]:
        index = model.par_names.index(name)
        shifts = []
        for move in np.outer([widths[index], fit.uncertainty[index]], [-1, 1]).flat:
            start, held = fit.bestfit.copy(), model.fixed
            start[index], held[index] = start[index] + move, True
            refit = cabinetry.fit.fit(peer, data, init_pars=start.tolist(), fix_pars=held.tolist(), **options)
            shifts.append((refit.bestfit - fit.bestfit)[model.poi_index])
        assert impact[2:] == pytest.approx(shifts, abs=0.01 * fit.uncertainty[model.poi_index])


@pytest.mark.slow
def test_against_cabinetry(model):
    check_against_cabinetry(small(), model, most_ranked=1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::dualmode.AsymptoticWarning", "ignore::dualmode.FitWarning")
@pytest.mark.parametrize("name", ["3L_RJR_bkg", "belle2_tutorial_b2kpi", "1Lbb_CRs_tutorial"])
def test_published_workspaces_against_cabinetry(name):
    document = json.loads(published.path(name).read_text())
    if name == "3L_RJR_bkg":
        patchset = pyhf.PatchSet(json.loads(published.path("3L_RJR_patchset").read_text()))
        document = dict(patchset.apply(pyhf.Workspace(document), (200, 100)))
    check_against_cabinetry(document, histfactory.load(document), most_ranked=1)


def two_uncertainties():
    """μ = (n - b) / s, where b moves by 30 with one parameter, and by 40 with the other."""
    shifts = [
        modifier("histosys", name, {"hi_data": [1e4 + size], "lo_data": [1e4 - size]})
        for name, size in (("jes", 30), ("jer", 40))
    ]
    return histfactory.load(
        workspace({"SR": ([10_500], sample("s", [100.0], MU), sample("b", [1e4], *shifts))})
    )


def test_a_ranking_and_a_breakdown_in_closed_form():
    ranked = dm.ranking(two_uncertainties())
    assert list(ranked) == ["jer", "jes"]
    assert ranked["jer"] == pytest.approx((0, 1, 0.4, -0.4, 0.4, -0.4), abs=1e-5)
    shares = dm.breakdown(two_uncertainties(), {"scale": "jes", "jets": ["j*"]})
    expected = {"scale": 0.3, "jets": 0.5, "systematic": 0.5, "statistical": 1.05**0.5, "total": 1.3**0.5}
    assert {name: share.error for name, share in shares.items()} == pytest.approx(expected, abs=1e-4)
    assert shares["scale"][1:] == pytest.approx((0.3, 0.3), abs=2e-3)
    assert next(iter(dm.breakdown(two_uncertainties()))) == "histosys"


def test_a_poi_on_its_bound_is_pointed_out():
    for answer in (dm.ranking, dm.breakdown):
        with pytest.warns(dm.FitWarning, match="'mu' meets its bound at 0"):
            answer(two_uncertainties(), data=[9900, 0, 0])


def test_a_default_bound_that_holds_and_a_bin_without_background_are_pointed_out():
    model = histfactory.load(workspace({"SR": ([90, 54], sample("s", [1, 0.1], MU), sample("b", [50, 50]))}))
    for answer in (dm.fit, dm.goodness_of_fit):
        with pytest.warns(dm.FitWarning, match="'mu' ends on its bound at 10"):
            answer(model)
    with pytest.warns(dm.FitWarning, match=r"SR\[0\] has events and no background"):
        assert dm.significance(histfactory.load(counting(2, 1.0, 0.0))).observed == np.inf


def test_the_degrees_of_freedom_count_an_open_direction_once():
    both = sample("b", [40.0, 50.0, 60.0], MU, modifier("normfactor", "k"))
    model = histfactory.load(workspace({"SR": ([45, 44, 61], both)}))
    found = dm.goodness_of_fit(model)
    assert found.dof == 2
    assert found.p_value == pytest.approx(
        stats.power_divergence([45, 44, 61], [40, 50, 60], lambda_=0).pvalue
    )


@pytest.mark.parametrize("by_bin", [False, True])
def test_yield_tables_against_a_jacobian(model, by_bin):
    def cells(pars):
        by_sample = jnp.stack(list(model.expected_yields_by_sample(pars).values()))
        regions = (
            by_sample
            if by_bin
            else jnp.stack([by_sample[:, s].sum(1) for s in model.channel_slices.values()], 1)
        )
        return jnp.vstack([regions, regions.sum(0)]).T

    fit, widths = dm.fit(model), np.where(np.arange(7) == model.poi_index, 0, model.widths)
    for given, pars, covariance in (
        (None, model.nominal, np.diag(widths**2)),
        (fit, fit.pars, fit.covariance),
    ):
        table, slopes = dm.yield_table(model, given, by_bin=by_bin), jax.jacfwd(cells)(jnp.asarray(pars))
        assert_agree(np.column_stack([table.yields, table.total]), cells(pars))
        variances = np.einsum("rsi,ij,rsj->rs", slopes, covariance, slopes)
        assert_agree(np.column_stack([table.errors, table.total_errors]), np.sqrt(variances))
    assert table.observed.sum() == model.counts.sum()


def test_an_error_on_a_bound_as_minuit_gives_it():
    document = counting(20, 10.0, 50.0)
    peer, found = pyhf.Workspace(document).model(), []
    for optimiser in (pyhf.optimize.minuit_optimizer(tolerance=1e-6, strategy=2), dm.PyhfOptimizer()):
        pyhf.set_backend("numpy", optimiser)
        found.append(pyhf.infer.mle.fit([20], peer, return_uncertainties=True)[0, 1])
    assert found[1] == pytest.approx(found[0], rel=0.02)


def test_every_result_suits_a_notebook(model):
    wide = model.with_bounds(WIDE)
    results = [
        *(answer(wide) for answer in (dm.interval, dm.significance, dm.ranking, dm.breakdown)),
        *(answer(model) for answer in (dm.goodness_of_fit, dm.cls_limit, dm.yield_table)),
        *(dm.profile(model, {"mu": [0, 1]}), dm.cls(model, 1.0, toys=50), dm.significance(model, toys=200)),
    ]
    for result in results:
        assert len(repr(result)) < 170
        assert "<table" in result._repr_html_()
        assert pickle.loads(pickle.dumps(result)).to_frame().equals(result.to_frame())
    observed, expected = limit = dm.cls_limit(model)
    assert limit.to_frame()["value"].tolist() == [observed, *expected]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: dm.cls(small(), 1.0), "histfactory.load"),
        (lambda _: dm.ranking("workspace.json"), "histfactory.load"),
        (lambda _: dm.interval(pyhf.Workspace(small())), "histfactory.load"),
        (lambda model: dm.cls(model, [1.0, 2.0]), "one number"),
        (lambda model: dm.cls(model, "1"), "one number"),
        (lambda model: dm.cls(model, 1.0, toys=1e3), "whole number"),
        (lambda model: dm.cls(model, 1.0, toys=100, seed=jax.random.key(0)), "seed must be"),
        (lambda model: dm.cls(model, 1.0, data=model.counts), "auxiliary data"),
        (lambda model: dm.cls_limit(model, level="95%"), "between 0 and 1"),
        (lambda model: dm.cls_limit(model, toys=20), "at least 100 toys"),
        (lambda model: jax.grad(lambda data: dm.cls_limit(model, data=data))(model.data), "under jit"),
        (lambda model: dm.interval(model, level=68), "between 0 and 1"),
        (lambda model: dm.interval(model, 2), "by its name"),
        (lambda model: dm.interval(model, "stat"), "for each bin"),
        (lambda model: dm.interval(model, fixed={"mu": 1.0}), "is fixed"),
        (lambda model: dm.interval(model, data=np.tile(model.data, (2, 1))), "one data set"),
        (lambda model: dm.profile(model, [0, 1]), "by name"),
        (lambda model: dm.profile(model, {"mu": "wide"}), "finite numbers"),
        (lambda model: dm.breakdown(model, ["jes"]), "must be a dict"),
        (lambda model: dm.breakdown(model, {"jets": "JES*"}), "group 'jets': no parameter"),
        (lambda model: dm.ranking(model, bounds=WIDE)["JES"], "nearest names are 'jes'"),
        (lambda model: dm.yield_table(model, model.init), "what dualmode.fit returns"),
        (lambda model: dm.significance(model.with_priors({"mu": "HalfNormal(2)"})), "without priors"),
        (lambda _: dm.goodness_of_fit(histfactory.load(counting(9, 1.0, 5.0))), "no degree of freedom"),
    ],
)
def test_wrong_arguments(model, call, message):
    with pytest.raises((dm.InputError, TypeError), match=message):
        call(model)
