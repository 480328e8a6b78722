"""The figures of any fit, profile or posterior, read back and held to closed forms."""

import re

import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib.contour import ContourSet
from matplotlib.image import imread
from matplotlib.path import Path

import dualmode as dm
from dualmode import plots
from support.figures import normal_posterior, posterior_of, row_names, texts

NAMES, MEAN = ["a", "b", "c"], np.array([1.0, -20.0, 300.0])
SD, CORRELATION = np.array([0.1, 2.0, 30.0]), np.array([[1, 0.99, -0.3], [0.99, 1, -0.3], [-0.3, -0.3, 1]])
COVARIANCE = CORRELATION * np.outer(SD, SD)


@pytest.fixture(scope="module")
def problem():
    precision = np.linalg.inv(COVARIANCE)
    return dm.Problem(lambda x: -(x - MEAN) @ precision @ (x - MEAN) / 2, MEAN + SD, names=NAMES)


@pytest.fixture(scope="module")
def posterior():
    return normal_posterior(NAMES, MEAN, COVARIANCE, draws=5000)


def regions(axes):
    """The outlines of the 95% and the 68% region, each as its longest closed path."""
    [contours] = (each for each in axes.collections if isinstance(each, ContourSet))
    return [
        Path(max(path.to_polygons(), key=lambda ring: np.ptp(ring[:, 1]))) for path in contours.get_paths()
    ]


@pytest.mark.quick
def test_correlations_show_their_numbers(problem, posterior):
    for result, tolerance in ((dm.fit(problem), 0), (posterior, 2)):
        axes = plots.correlations(result).axes[0]
        shown = [int(text.get_text().replace("−", "-")) for text in axes.texts]
        assert row_names(axes) == NAMES
        np.testing.assert_allclose(shown, [100, 99, 100, -30, -30, 100], atol=tolerance)


def test_of_many_parameters_the_correlated_ones_are_shown():
    chains = np.random.default_rng(0).normal(size=(2, 500, 1200))
    chains[..., 1100] += chains[..., 7]
    shown = row_names(plots.correlations(posterior_of([f"p{i}" for i in range(1200)], chains)).axes[0])
    assert len(shown) == 20
    assert {"p7", "p1100"} <= set(shown)


def test_a_corner_plots_regions_hold_their_share_of_a_thin_ridge(posterior):
    pair = plots.corner(posterior, ["a", "b"]).axes[1]
    others = np.random.default_rng(1).multivariate_normal(MEAN, COVARIANCE, 20_000)[:, :2]
    shares = [region.contains_points(others).mean() for region in regions(pair)]
    np.testing.assert_allclose(shares, [0.95, 0.68], atol=0.02)


def test_numbers_are_rounded_to_their_errors(posterior):
    titles = [axes.get_title() for axes in plots.corner(posterior).axes if axes.get_title()]
    assert titles[1:] == ["−20.0 ± 2.0", "300 ± 30"]
    assert "c = 300 ± 30" in texts(plots.marginal(posterior, "c"))


def test_a_coarse_profile_has_the_right_interval(problem):
    curve = dm.profile(problem, {"b": np.linspace(-26, -15, 6)})
    assert "b = $-20.0^{+2.0}_{-2.0}$" in texts(plots.profile(curve))


def test_the_regions_of_two_parameters_are_those_of_chi_squared(problem):
    grid = dm.profile(problem, {"a": np.linspace(0.7, 1.3, 6), "c": np.linspace(210, 390, 5)})
    precision = np.linalg.inv(COVARIANCE[::2, ::2])
    for region, level in zip(regions(plots.profile(grid).axes[0]), (2.296, 5.991), strict=True):
        offsets = region.vertices - MEAN[::2]
        np.testing.assert_allclose(((offsets @ precision) * offsets).sum(1), level, rtol=0.01)


def test_traces_start_with_what_mixes_worst():
    chains = np.random.default_rng(0).normal(size=(4, 300, 9))
    chains[..., 5] = chains[..., 5].cumsum(1)
    figure = plots.traces(posterior_of([f"p{i}" for i in range(9)], chains))
    assert figure.axes[0].get_title("left").startswith("p5 ")


def test_a_models_own_variables_are_named_by_their_coordinates():
    rng = np.random.default_rng(0)
    variables = {
        "noise": (("chain", "draw"), rng.normal(size=(2, 200))),
        "volume": (("chain", "draw", "subject"), rng.normal([5, 50], size=(2, 200, 2))),
    }
    posterior = xr.DataTree.from_dict({"posterior": xr.Dataset(variables, {"subject": ["Ann", "Bo"]})})
    assert row_names(plots.correlations(posterior, "volume").axes[0]) == ["volume[Ann]", "volume[Bo]"]
    assert any(
        re.match(r"volume\[Bo\] = (49\.9|50\.0)", text)
        for text in texts(plots.marginal(posterior, "volume[Bo]"))
    )
    with pytest.raises(dm.InputError, match="'noise'"):
        plots.corner(posterior, ["noize"])


@pytest.mark.parametrize("experiment", [None, "ALICE", "ATLAS", "CMS", "DUNE", "LHCb"])
def test_each_style_saves_in_each_format_and_leaves_no_trace(posterior, experiment, tmp_path, caplog):
    before = dict(matplotlib.rcParams)
    style = plots.Style(experiment, "Preliminary", energy=13.6, luminosity=140, labels={"a": r"$\alpha_s$"})
    figure = plots.marginal(posterior, "a", style=style)
    for suffix in ("png", "pdf", "svg"):
        figure.savefig(tmp_path / f"a.{suffix}")
    assert imread(tmp_path / "a.png").std() > 0.05
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert "Preliminary" in (tmp_path / "a.svg").read_text()
    assert figure.axes[0].get_xlabel() == r"$\alpha_s$"
    assert dict(matplotlib.rcParams) == before
    assert not caplog.records  # as of a missing font


@pytest.mark.parametrize(
    "saved_as", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_style_file(tmp_path, saved_as):
    text = (
        "experiment = 'CMS'\nenergy = 13\n[labels]\ntop = '$t\\bar{t}$ µ'\n[axes.'SR*']\nedges = [0, 1.5]\n"
    )
    (file := tmp_path / "style.toml").write_bytes(saved_as(text))
    style = plots.read_style(file)
    assert (style.experiment, style.energy, style.label("top")) == ("CMS", 13, r"$t\bar{t}$ µ")
    assert list(style.axis("SR_low").edges) == [0, 1.5]
    assert plots.read_style("atlas") == plots.Style("ATLAS")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lumi = 139", "'luminosity'"),
        ("experiment = 'ATLAS2'", "'ATLAS'"),
        ("[labels]\ntop = 't'\nstatus = 'Internal'", "'status' stands in"),
        ("status = “Internal”", "straight"),
        ("energy = '13 TeV'", r"\$\.energy"),
        ("[axes.SR]\nunits = 'GeV'", "'unit'"),
        ("[axes.SR]\nedges = [2, 1]", "must be finite and rise"),
        ('[labels]\ntop = "$t\\bar{t}$"', "single quotes"),
        ('[labels]\nmu = "$\\mu$"', "single quotes"),
        ("[labels]\nmu = '$\\muu$'", "can't draw the label"),
    ],
)
def test_a_fault_in_a_style_file_is_named(tmp_path, text, message):
    (file := tmp_path / "style.toml").write_text(text)
    with pytest.raises(dm.InputError, match=f"style.toml.*{message}"):
        plots.read_style(file)


def test_the_wrong_kind_of_result_is_named(problem, posterior):
    with pytest.raises(TypeError, match=r"what `sample` returns.*this Fit has none"):
        plots.corner(dm.fit(problem))
    with pytest.raises(TypeError, match=r"dualmode\.profile"):
        plots.profile(posterior)
    with pytest.raises(TypeError, match=r"Style\('ATLAS'\)"):
        plots.corner(posterior, style="ATLAS")


def test_heavy_tails_and_julian_dates_can_be_read():
    normal = np.random.default_rng(0).normal(size=(4, 1000))
    posterior = posterior_of(
        ["s", "t0"], np.stack([np.exp(3 * normal), 2459000.12346 + 1e-4 * normal.T.reshape(4, -1)], -1)
    )
    tail = plots.marginal(posterior, "s")
    assert tail.axes[0].get_xlim()[1] < 100
    assert any(re.match(r"s = \$(0\.9|1\.0)\d\^", text) for text in texts(tail))  # the median
    assert "of the draws lie beyond the axis" in tail.get_suptitle()
    date = plots.corner(posterior).axes[-1]
    assert (date.get_xlabel(), date.get_title()) == ("t0 − 2459000.123", "2459000.12346 ± 0.00010")
    assert np.mean(date.get_xlim()) == pytest.approx(46e-5, abs=1e-4)


def test_no_interval_is_read_from_too_few_points(problem):
    assert "best at b = −20.0" in texts(plots.profile(dm.profile(problem, {"b": [-30, -20, -10]})))
