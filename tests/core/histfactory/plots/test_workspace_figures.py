"""A workspace's figures, read back and held to the numbers that they stand for."""

import numpy as np
import pyhf
import pytest
from matplotlib.contour import ContourSet
from matplotlib.image import imread
from scipy import stats

import dualmode as dm
from dualmode import histfactory, native, plots
from dualmode.figures.canvas import as_png
from dualmode.histfactory.analysis.predictions import predictive_check
from support import formats
from support.figures import posterior_of, row_names, steps, texts
from support.workspaces import MU, counting, modifier, sample, saved, small, workspace

pytestmark = pytest.mark.filterwarnings("ignore::dualmode.FitWarning", "ignore::dualmode.AsymptoticWarning")


@pytest.fixture(scope="module")
def model():
    return histfactory.load(small())


def spans(axes):
    """Each filled layer's lower and upper ends, from the bottom of the stack up."""
    layers = [
        (np.broadcast_to(step.baseline, step.values.shape), step.values)
        for step in steps(axes)
        if step.baseline is not None
    ]
    return [np.array(layer) for layer in layers]


@pytest.mark.quick
def test_the_stack_has_pyhfs_yields_with_the_signal_on_top(model):
    fit = dm.fit(model)
    theirs = pyhf.Workspace(small()).model()
    by_sample = theirs.main_model.expected_data(np.asarray(fit.pars), return_by_sample=True)
    background, signal = by_sample[:, theirs.config.channel_slices["SR"]]
    drawn = spans(plots.yields(model, fit, "SR").axes[0])
    for layer in ([0 * background, background], [background, background + signal]):
        assert any(np.allclose(each, layer) for each in drawn)
    table = dm.yield_table(model, fit, by_bin=True)
    np.testing.assert_allclose(drawn[-1], (table.total + np.outer([-1, 1], table.total_errors))[:, 1:])


def test_a_negative_sample_hangs_below_zero():
    samples = sample("b", [50.0, 40.0]), sample("interference", [-8.0, 3.0], MU)
    axes = plots.yields(histfactory.load(workspace({"SR": ([42, 43], *samples)}))).axes[0]
    assert any(np.allclose(np.sort(each, axis=0), [[-8, 0], [0, 0]]) for each in spans(axes))
    assert axes.get_ylim()[0] < -8


def test_a_buried_signal_is_also_a_magnified_line():
    samples = sample("b", [5000.0, 4000.0]), sample("s", [1.0, 20.0], MU)
    figure = plots.yields(histfactory.load(workspace({"SR": ([5000, 4000], *samples)})))
    assert "signal × 100" in texts(figure)
    np.testing.assert_allclose(steps(figure.axes[0])[-1].values, [100, 2000])


def test_labels_units_and_edges(model):
    style = plots.Style(
        labels={"bkg": r"$t\bar{t}$"}, axes={"S*": plots.Axis("$m_T$", "GeV", [100, 150, 200])}
    )
    figure = plots.yields(model, channels="SR", style=style)
    assert {r"$t\bar{t}$", "$m_T$ [GeV]", "Events / 50 GeV"} <= set(texts(figure))
    assert steps(figure.axes[0])[0].edges.tolist() == [100, 150, 200]
    with pytest.raises(dm.InputError, match="'SR' has 2 bins, so the style must give it 3 edges, not 2"):
        plots.yields(model, style=plots.Style(axes={"SR": plots.Axis(edges=[0, 1])}))


def test_a_datacard_brings_its_own_edges(tmp_path):
    formats.write_root(tmp_path / "shapes.root", {"data_obs": [5, 7], "sig": [1, 2], "bkg": [4, 5]})
    card = """
        shapes * * shapes.root $PROCESS
        bin a
        observation -1
        bin a a
        process sig bkg
        process 0 1
        rate -1 -1
    """
    assert steps(plots.yields(formats.loaded(tmp_path, card)).axes[0])[0].edges.tolist() == [0, 10, 20]


def test_pulls_are_sorted_in_units_of_their_constraints_and_apart_by_kind(model):
    fit = dm.fit(model)
    systematics, per_bin, free = plots.pulls(model, fit).axes
    pulls = {"jes": fit["jes"], "rate": fit["rate"], "lumi": (fit["lumi"] - 1.02) / 0.03}
    names = sorted(pulls, key=pulls.get, reverse=True)
    assert row_names(systematics) == names
    np.testing.assert_allclose(systematics.containers[0][0].get_xdata(), [pulls[name] for name in names])
    assert sorted(row_names(per_bin)) == ["shape[0]", "stat[0]", "stat[1]"]
    assert row_names(free) == ["mu"]


def test_a_ranking_has_each_shift_beside_its_pull(model):
    found = dm.ranking(model, bounds={"mu": (-10, 10)})
    left, right = plots.ranking(model, found, most=3).axes
    names = list(found)[:3]
    assert row_names(left) == names
    for bars, field in zip(
        right.containers, ("postfit_up", "prefit_up", "postfit_down", "prefit_down"), strict=True
    ):
        np.testing.assert_allclose(bars.datavalues, [getattr(found[name], field) for name in names])


def test_the_cls_curve_is_pyhfs_and_crosses_at_the_limit(model):
    curve = dm.cls_curve(model)
    theirs = pyhf.Workspace(small())
    peer = theirs.model()
    observed, expected = pyhf.infer.hypotest(
        curve.values[25], theirs.data(peer), peer, return_expected_set=True
    )
    np.testing.assert_allclose([curve.observed[25], *curve.expected[25]], [observed, *expected], rtol=5e-3)
    x, y = plots.cls_curve(curve).axes[0].lines[0].get_data()
    assert np.interp(curve.limit.observed, x, y) == pytest.approx(0.05, abs=1e-3)
    assert curve.expected[-1].max() < 0.05


def test_a_predictive_check_with_known_rates_is_poissons():
    model = histfactory.load(counting(130, 20.0, 80.0))
    check = predictive_check(model, np.ones((1000, 1)), seed=0)
    poisson = stats.poisson(100)
    np.testing.assert_allclose(check.quantiles[:, 0], poisson.ppf([0.025, 0.1587, 0.8413, 0.975]), atol=2)
    assert check.distances[0] == pytest.approx(stats.norm.ppf(poisson.cdf(129) + poisson.pmf(130) / 2))
    assert check.p_value < 0.015
    assert predictive_check(model, np.full((1000, 1), 2.5), seed=0).p_value > 0.9


def test_the_exclusion_contour_is_smooth_and_has_its_band():
    """The limit is the squared distance from the origin, so each contour is a circle."""

    def point(x, y):
        limit = x**2 + y**2
        expected = {
            "cls_expected": limit,
            "cls_expected_minus1": limit / 1.44,
            "cls_expected_plus1": limit / 0.64,
        }
        return {"values": {"x": x, "y": y}, "cls_observed": limit / 1.21, **expected}

    places = np.arange(0.1, 1.7, 0.25).tolist()
    axes = plots.exclusion({f"{x} {y}": point(x, y) for x in places for y in places}).axes[0]
    observed, expected, band = (
        np.hypot(*each.get_paths()[0].vertices.T) for each in axes.collections if isinstance(each, ContourSet)
    )
    np.testing.assert_allclose(observed, 1.1, rtol=0.015)
    np.testing.assert_allclose(expected, 1.0, rtol=0.015)
    np.testing.assert_allclose([band.min(), band.max()], [0.8, 1.2], rtol=0.02)


@pytest.mark.parametrize(
    "values", [[[1.0, 5.0], [2.0, 5.0]], [["a", 1.0], ["b", 2.0]], [[1.0, 1.0], [2.0, 2.0]]]
)
@pytest.mark.parametrize("trusted", [True, False])
def test_a_scan_that_is_no_plane_and_a_point_that_is_not_trusted(values, trusted):
    points = {
        name: {"values": dict(zip("xy", each, strict=True)), "credible_limit": limit, "trusted": flag}
        for name, each, limit, flag in zip("ab", values, (0.5, 1.5), (True, trusted), strict=True)
    }
    figure = plots.exclusion(points)
    figure.draw_without_rendering()
    rings = [line for line in figure.axes[0].lines if line.get_label() == "Not trusted"]
    assert figure.axes[0].has_data()
    assert sum(len(line.get_xdata()) for line in rings) == (not trusted)


def test_names_from_the_file_stay_text():
    name = r"_$\frac{$ a$b$"
    samples = (
        sample("s", [3.0, 4.0], MU),
        sample(name, [9.0, 8.0], modifier("normsys", name, {"hi": 1.1, "lo": 0.9})),
    )
    model = histfactory.load(workspace({name: ([12, 12], *samples)}))
    as_text = name.replace("$", r"\$")
    assert [text.strip() for text in texts(plots.yields(model))].count(as_text) == 2
    assert as_text in texts(plots.pulls(model, dm.fit(model)))


def test_a_result_of_another_model_is_refused(model, example):
    with pytest.raises(dm.InputError, match="give the model that was fitted"):
        plots.pulls(example, dm.fit(model))
    with pytest.raises(dm.InputError, match="no variable has"):
        plots.yields(model, posterior_of(["x"], np.zeros((1, 9, 1))))


@pytest.mark.slow
def test_sample_writes_its_figures(dualmode, small_file, tmp_path):
    status, out, _ = dualmode("sample", small_file, "--draws", 100, "--limit", "--plots", tmp_path / "plots")
    assert status == 0
    assert "95% credible limit: mu < " in out
    pictures = {path.name: imread(path) for path in (tmp_path / "plots").iterdir()}
    stems = "yields", "pulls", "impacts", "correlations", "poi", "traces", "predictive", "corner"
    assert set(pictures) == {f"{stem}.png" for stem in stems}
    assert all(np.ptp(picture[..., :3], axis=-1).mean() > 0.003 for picture in pictures.values())  # in colour


@pytest.mark.slow
def test_fit_draws_each_answer(dualmode, small_file, tmp_path):
    answers = "--limit", "--ranking", "--profile", "mu=0,3,7"
    assert (
        dualmode(
            "fit", small_file, *answers, "--plots", tmp_path / "p", "--style", "cms", "--image", "pdf"
        ).status
        == 0
    )
    stems = "prefit", "postfit", "pulls", "correlations", "profile", "ranking", "cls"
    assert {path.name for path in (tmp_path / "p").iterdir()} == {f"{stem}.pdf" for stem in stems}


def test_a_style_that_does_not_fit_is_refused_before_the_work(dualmode, tmp_path):
    [file] = saved(tmp_path, small=small())
    (style := tmp_path / "style.toml").write_text("[axes.SR]\nedges = [0, 1]")
    status, out, err = dualmode("sample", file, "--plots", tmp_path / "plots", "--style", style)
    assert (status, out) == (2, "")
    assert "style.toml: channel 'SR' has 2 bins" in err
    assert not (tmp_path / "plots").exists()


def test_asimov_data_are_called_so(model):
    blind = model.asimov({"mu": 2.0}).without("CR").with_bounds({"mu": (0, 20)})
    assert {"Asimov data", "Data"} & set(texts(plots.yields(blind))) == {"Asimov data"}
    assert any(text.startswith("Asimov data: <") for text in texts(plots.cls_curve(dm.cls_curve(blind))))
    assert histfactory.combine({"a": blind, "b": model}).is_asimov
    assert not blind.with_data(blind.data).is_asimov


@pytest.mark.filterwarnings("ignore::dualmode.ConvergenceWarning")
@pytest.mark.parametrize("run", [dm.fit, lambda model: native.sample(model, draws=20, progress=False)])
def test_the_heading_says_if_a_result_is_of_something_else(model, run):
    stronger = small()
    stronger["channels"][0]["samples"][0]["data"] = [60.0, 20.0]
    for other in (model, model.asimov(), model.without("SR"), histfactory.load(stronger)):
        heading = plots.yields(model, run(other), "CR").get_suptitle()
        assert ("other" in heading) == (other is not model)


def test_blinded_data_leave_no_trace(model):
    def picture(counts):
        observed = model.with_data(np.append(counts, model.data[3:]))
        return as_png(plots.yields(observed, show_data=False))

    assert picture([190, 58, 44]) == picture([190, 777, 3])
