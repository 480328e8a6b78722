"""Real datacards, XML and HS3 files against what Combine and ROOT make of them."""

import functools

import numpy as np
import pytest
from scipy import special

import dualmode as dm
import dualmode_numpyro
import dualmode_pymc
from dualmode import histfactory, native
from dualmode.histfactory.analysis import asymptotics
from dualmode.histfactory.analysis.ratios import fit_pairs
from dualmode.histfactory.analysis.toy_runs import draw_toys
from support import formats

pytestmark = pytest.mark.filterwarnings(
    "ignore:a setting of the measurement", "ignore::dualmode.FitWarning", "ignore::dualmode.AsymptoticWarning"
)

model_of = functools.cache(formats.model)
TTGAMMA, FOUR_TOPS = "combine/ttgamma_1L__cms-ttg-1l", "combine/tttt_2016_2L__combined_dil"
LHCB = "xml/lhcb_RDst_demo__my_measurement__my_measurement"
MISREAD_BY_ROOT = "hs3/shapefactor"


def check_points(model, answers):
    def at(point):
        return formats.point(model, **point["pars"])

    for point in answers["points"].values():
        rates = model.numpy_yields(at(point))
        for channel, expected in point["yields"].items():
            np.testing.assert_allclose(rates[model.channel_slices[channel]], expected, rtol=1e-6, atol=2e-9)
        fall = model.logpdf(at(answers["points"]["nominal"])) - model.logpdf(at(point))
        assert fall == pytest.approx(point.get("delta_nll_textbook", point["delta_nll"]), rel=1e-5)


@pytest.mark.parametrize("name", [name for name in formats.references() if name != MISREAD_BY_ROOT])
def test_parameters_yields_and_likelihood(name):
    model, answers = model_of(name), formats.answers(name)
    check_points(model, answers)
    for channel, counts in answers.get("observed", {}).items():
        np.testing.assert_allclose(model.counts[model.channel_slices[channel]], counts, rtol=1e-6)
    theirs = {each["name"]: each for each in answers["parameters"] if each["name"] != "fD1"}  # Low = High
    assert {name for name, held in zip(model.par_names, model.held, strict=True) if not held} == set(theirs)
    for name, each in theirs.items():
        index = model.par_names.index(name)
        ends = -1e30 if each["min"] is None else each["min"], 1e30 if each["max"] is None else each["max"]
        ours, expected = np.clip(
            [[model.init[index], *model.bounds[index]], [each["init"], *ends]], -1e30, 1e30
        )
        assert ours == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    ("exported", "name"),
    [
        ("shapefactor", "example_DataDriven"),
        ("shapesys_2D", "example_ShapeSys2D"),
        ("custom_function", "example_Expression"),
    ],
)
def test_roots_exports_are_the_models_that_they_came_from(exported, name):
    model = histfactory.load(formats.path(f"hs3/derived/{exported}.json"))
    check_points(model, formats.answers(f"xml/root_examples__{name}__GaussExample"))


@pytest.mark.parametrize("name", ["rf515_variant", "histfactory_hl", "staterror_shapesys"])
def test_files_without_a_reference_fit(name):
    assert dm.fit(histfactory.load(formats.path(f"hs3/{name}.json"))).converged


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hs3/unbinned_rf501.json", "only gaussian_dist, mixture_dist.*no unbinned model"),
        ("hs3/combine_counting.json", "give its datacard"),
        ("hs3/ttW_unfolding_draft.json", "early draft"),
        ("combine/mssm_htt_ci/htt_input.root", "this is a ROOT file"),
        ("combine/mssm_htt_ci/template-analysis_shapeInterp.txt", "line 8: .*needs a mass"),
        ("xml/binder/meas_channel1.xml", "give the top file"),
    ],
)
def test_refusals(name, message):
    with pytest.raises(dm.InputError, match=message):
        histfactory.load(formats.path(name))


@pytest.mark.parametrize("name", [name for name in formats.references() if name != MISREAD_BY_ROOT])
def test_best_fits(name):
    model, theirs = model_of(name), formats.answers(name)["fit"]
    fit, poi = dm.fit(model), model.par_names[model.poi_index]
    assert fit.converged
    if "r" in theirs:
        value, error = theirs["r"], np.diff(theirs["interval68"]).item() / 2
        assert dm.interval(model) == pytest.approx(theirs["interval68"], abs=0.03 * error)
    else:
        value, error = theirs["poi"][poi]["value"], theirs["poi"][poi]["error"]
    if name == LHCB:  # its free normalisations multiply each other
        assert poi in fit.open
        assert dm.fit(model, fixed={poi: value}).logpdf == pytest.approx(float(fit.logpdf), abs=1e-5)
    elif name.endswith(("GammaExample", "coupled_histosys__example__GaussExample")):
        assert dm.fit(model, fixed={poi: value}).logpdf < fit.logpdf - 0.01  # ROOT stops below the maximum
    else:
        assert fit[poi] == pytest.approx(value, abs=0.02 * error)


@pytest.mark.parametrize("name", formats.references("combine"))
@pytest.mark.sampled(one_in=4)
def test_limits(name, monkeypatch):
    """Combine's bands are at other quantiles.

    The absolute tolerance is for the card with large yields, whose two lowest bands are 0.0007 below
    Combine's. At each band our q is higher by 0.07 to 0.1, as if Combine's free Asimov fit had stopped short.
    """
    monkeypatch.setattr(asymptotics, "BANDS", (-special.ndtri([0.025, 0.16, 0.5, 0.84, 0.975])).tolist())
    theirs, (observed, expected) = formats.answers(name)["limit"], dm.cls_limit(model_of(name))
    assert [observed, *expected] == pytest.approx(
        [theirs["observed"], *theirs["expected"]], rel=0.01, abs=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", formats.references("combine"))
def test_toys_converge(name):
    model = model_of(name)
    best = np.asarray(dm.fit(model).pars)
    free, held = fit_pairs(model, draw_toys(model, best, np.random.default_rng(0), 20), best, 1.0, threads=2)
    assert free.converged.all()
    assert held.converged.all()


@pytest.mark.slow
@pytest.mark.filterwarnings("error::dualmode.ConvergenceWarning")
@pytest.mark.parametrize("name", [TTGAMMA, FOUR_TOPS, LHCB])
def test_nuts_runs_clean(name):
    model = model_of(name)
    if name == LHCB:  # as the analysis's own script does
        is_constant = ("mcNorm", "NDstst0", "NmisID")
        starts = zip(model.par_names, model.init.tolist(), strict=True)
        model = model.with_priors({name: value for name, value in starts if name.startswith(is_constant)})
    posterior = native.sample(model, progress=False)
    poi, interval = posterior["posterior"]["pars"][..., model.poi_index], dm.interval(model)
    assert not posterior["sample_stats"]["diverging"].any()
    assert interval.lower < poi.median() < interval.upper


@pytest.mark.slow
@pytest.mark.parametrize("sample", [dualmode_numpyro.sample, dualmode_pymc.sample], ids=["numpyro", "pymc"])
def test_a_card_in_each_framework(sample):
    model = model_of("combine/paper_CAT23001__datacard-2-template-analysis")
    ours, theirs = (
        each(model, chains=2, progress=False)["posterior"]["pars"].values.reshape(-1, len(model.init))
        for each in (native.sample, sample)
    )
    assert (np.abs(theirs.mean(0) - ours.mean(0)) < 0.2 * ours.std(0)).all()
