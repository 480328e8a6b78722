"""Full disks, closed streams, odd names and damaged caches: nothing is lost, and there is no traceback."""

import contextlib
import json
import os
import signal
import sys
import time
import zlib
from dataclasses import replace

import pytest
import xarray

import dualmode as dm
from dualmode.cli.signals import Stopped, stopping_on_signals
from dualmode.sampling import caching
from dualmode.sampling.nuts import entry
from support.command import run_in_shell
from support.workspaces import MU, modifier, sample, saved, workspace

SHORT = "--sampler", "native", "--draws", 300, "--warmup", 200, "--chains", 2


@pytest.mark.slow
def test_a_full_disk_keeps_the_summary_and_the_earlier_file(small_file, tmp_path):
    (tmp_path / "p.nc").write_text("earlier")
    options = "--out", "p.nc", "--plots", "plots"
    status, out, err = run_in_shell('ulimit -f 8; "$@"', "sample", small_file, *SHORT, *options, cwd=tmp_path)
    assert status == 1
    assert "POI: mu = " in out
    assert "can't write p.nc: File too large; make room" in err
    assert "can't write plots/yields.png: File too large" in err
    assert "Traceback" not in err
    assert "Wrote" not in err
    assert (tmp_path / "p.nc").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["p.nc", "plots", "small.json"]


@pytest.fixture
def pipe_without_reader():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    ("redirection", "expected", "plots"),
    [("", 141, True), (">&-", 141, False), ("2>&1", 141, False), (">/dev/full", 1, False)],
)
@pytest.mark.sampled(one_in=4)
def test_files_are_written_whatever_becomes_of_the_output(
    small_file, tmp_path, pipe_without_reader, redirection, expected, plots
):
    arguments = "sample", small_file, *SHORT, "--out", "p.nc", *(["--plots", "."] if plots else [])
    status, _, err = run_in_shell(f'"$@" {redirection}', *arguments, cwd=tmp_path, stdout=pipe_without_reader)
    assert status == expected
    assert "Traceback" not in err
    assert "Exception ignored" not in err
    assert ("can't write to standard output: No space" in err) == (expected == 1)
    assert xarray.load_dataset(tmp_path / "p.nc", group="posterior", engine="h5netcdf").sizes["draw"] == 300
    assert len(list(tmp_path.glob("*.png"))) == (8 if plots else 0)


def test_errors_stay_out_of_the_results_if_standard_error_is_closed():
    assert run_in_shell('"$@" 2>&-', "inspect", "missing.json") == (2, "", "")


ODD = "\x1b[2J\x07\r\n\x9b\u202e"
ESCAPED = r"\x1b[2J\x07\r\n\x9b\u202e"


def odd_workspace():
    signal = sample(f"s{ODD}", [6.0, 8.0], modifier("normfactor", f"mu{ODD}"))
    background = sample("bkg", [50.0, 30.0], modifier("normsys", f"rate{ODD}", {"hi": 1.2, "lo": 0.8}))
    settings = [{"name": f"unused{ODD}"}, {"name": f"mu{ODD}", "bounds": [[0, 1.5]]}]
    document = workspace({f"SR{ODD}": ([58, 40], signal, background)}, f"mu{ODD}", settings)
    document["measurements"] = [{**document["measurements"][0], "name": f"{i}{ODD}"} for i in range(2)]
    return document


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["inspect"], 0),
        (["inspect", "--json"], 0),
        (["fit", "--limit"], 0),
        (["sample", *SHORT, "--limit", "--no-progress"], 0),
        (["fit", "--patch", f"missing{ODD}"], 2),
        (["fit", f"surplus{ODD}"], 2),
    ],
)
def test_control_characters_never_reach_the_terminal(dualmode, tmp_path, arguments, expected):
    command, *options = arguments
    status, out, err = dualmode(command, *saved(tmp_path, odd=odd_workspace()), *options)
    assert status == expected
    assert (out + err).replace("\n", "").isprintable()
    assert (json.dumps(ODD)[1:-1] if "--json" in options else ESCAPED) in out + err


def test_an_error_in_python_is_escaped_too():
    with pytest.raises(dm.InputError) as error:
        dm.histfactory.load(odd_workspace(), patch=[{"op": "remove", "path": f"/{ODD}"}])
    assert f"(remove /{ESCAPED})" in str(error.value)
    assert str(error.value).isprintable()


def test_a_name_that_netcdf_cannot_hold_is_refused_before_the_run(dualmode, tmp_path):
    [file] = saved(tmp_path, null=workspace({"S\0R": ([5], sample("signal", [4.0], MU))}))
    status, _, err = dualmode("sample", file, *SHORT, "--out", tmp_path / "p.nc")
    assert status == 2
    assert r"null character in 'S\x00R'" in err
    assert "Sampling" not in err


def test_a_repeated_signal_lets_the_clean_up_finish():
    steps, before = [], signal.getsignal(signal.SIGTERM)

    def command():
        try:
            signal.raise_signal(signal.SIGTERM)
            steps.append("went on")
        finally:
            signal.raise_signal(signal.SIGTERM)
            steps.append("cleaned up")

    with pytest.raises(Stopped, match="terminated"), stopping_on_signals():
        command()
    assert steps == ["cleaned up"]
    assert signal.getsignal(signal.SIGTERM) is before


def test_a_signal_that_arrives_in_a_finaliser_still_stops_the_command(monkeypatch):
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def command():
        Finalised()
        time.sleep(5)
        events.append("went on")

    events = []
    monkeypatch.setattr(sys, "unraisablehook", events.append)
    with pytest.raises(Stopped), stopping_on_signals():
        command()
    assert events == []


def test_a_sampler_that_returns_despite_a_signal_replaces_no_file(
    dualmode, monkeypatch, small_file, tmp_path
):
    whole_run = entry.run

    def cut_short(model, settings):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        return whole_run(model, replace(settings, draws=5))

    monkeypatch.setattr(entry, "run", cut_short)
    (file := tmp_path / "p.nc").write_bytes(b"earlier")
    status, out, _ = dualmode("sample", small_file, *SHORT, "--out", file)
    assert (status, out, file.read_bytes()) == (143, "", b"earlier")


def test_draws_that_cannot_fit_are_refused(dualmode, small_file):
    status, _, err = dualmode("sample", small_file, *SHORT, "--draws", 10**9, "--chains", 1000)
    assert status == 2
    assert "of memory" in err


def test_only_damaged_cache_entries_are_removed(tmp_path):
    whole = zlib.compress(os.urandom(1000))
    for name, content in {"whole": whole, "later": whole, "cut": whole[:-1], "empty": b""}.items():
        (tmp_path / f"{name}-cache").write_bytes(content)
    caching._remove_damaged_entries(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*-cache")) == ["later-cache", "whole-cache"]
    (tmp_path / "later-cache").write_bytes(whole[:500])
    caching._remove_damaged_entries(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["whole-cache"]


@pytest.mark.slow
def test_a_truncated_cache_entry_is_compiled_and_stored_again(small_file, tmp_path):
    arguments = "sample", small_file, "--sampler", "numpyro", "--draws", 50, "--warmup", 50, "--json"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    first = run_in_shell('"$@"', *arguments, env=environment)
    entry = max(tmp_path.glob("dualmode/*-cache"), key=os.path.getsize)
    half = entry.stat().st_size // 2
    os.truncate(entry, half)
    second = run_in_shell('"$@"', *arguments, env=environment)
    assert second.json["parameters"] == first.json["parameters"]
    assert "cache" not in second.err
    assert entry.stat().st_size > half
