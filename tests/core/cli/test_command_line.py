import json
import subprocess
import sys

import pytest
import xarray

from dualmode import simd
from dualmode.sampling import registry as samplers
from support import published


def test_inspect(dualmode):
    out = dualmode("inspect", "--example").out
    assert "5 channels, 36 bins, 72 parameters" in out
    assert f"{simd.current()} build" in out
    assert dualmode("inspect", "--example", "--json", "--poi", "norm_top").json["poi"] == "norm_top"


def test_inspect_lists_what_it_ignores(dualmode):
    out = dualmode("inspect", published.path("displaced_leptons_bkg")).out
    assert "don't exist: lumi, mu_SIG" in out
    assert "choose one with --poi" in out


def test_sample_prints_a_summary_and_warns_of_a_poor_run(dualmode, small_file):
    status, out, err = dualmode("sample", small_file, "--draws", 30, "--warmup", 3, "--chains", 2)
    assert status == 0
    assert out.split()[:7] == ["parameter", "mean", "sd", "2.5%", "97.5%", "ESS", "R-hat"]
    assert "POI: mu = " in out
    assert "33/33" in err
    assert "Warning: " in err


@pytest.mark.quick
def test_json_and_the_posterior_file(dualmode, tmp_path):
    out = tmp_path / "posterior.nc"
    report = dualmode(
        "sample", published.path("3L_RJR_bkg"), "--draws", 50, "--warmup", 50, "--json", "--out", out
    ).json
    assert list(report) == ["sampler", "simd", "divergences", "seconds", "parameters"]
    assert report["simd"] == simd.available()[-1]
    assert "lumi" not in report["parameters"]
    first, summary = next(iter(report["parameters"].items()))
    assert list(summary) == ["mean", "sd", "ess_bulk", "r_hat"]
    stored = xarray.load_dataset(out, group="posterior", engine="h5netcdf")
    assert stored["pars"].sel(parameter=first).mean() == pytest.approx(summary["mean"])
    assert [path.name for path in tmp_path.iterdir()] == ["posterior.nc"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sample", "missing.json"], "missing.json: can't read"),
        (["sample"], "WORKSPACE --example is required"),
        (["sample", "--example", "--sampler", "numpiro"], "nearest names are 'numpyro'"),
        (["sample", "--example", "--target-accept", "1.5"], "between 0 and 1"),
        (["sample", "--example", "--out", "no/such/folder.nc"], "can't write"),
        (["sample", "--example", "--out", ""], "the name is empty"),
        (["inspect", "--example", "--measurement", "serch"], "nearest names are 'search'"),
    ],
)
def test_bad_input_exits_with_2(dualmode, arguments, message):
    status, out, err = dualmode(*arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert "Sampling" not in err


def test_a_missing_sampler_gets_its_install_command(dualmode, monkeypatch):
    monkeypatch.setattr(samplers, "installed", dict)
    assert (
        "pip install ./packages/core ./packages/numpyro_plugin"
        in dualmode("sample", "--example", "--sampler", "numpyro").err
    )


@pytest.mark.parametrize(
    ("options", "default"), [((), "native"), (("--chain-method", "vectorized"), "numpyro")]
)
def test_the_default_sampler(dualmode, small_file, options, default):
    _, out, _ = dualmode("sample", small_file, "--draws", 10, "--warmup", 10, "--json", *options)
    assert json.loads(out)["sampler"] == default


def test_help_imports_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "dualmode", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "sample" in done.stdout
    assert " jax" not in done.stderr
