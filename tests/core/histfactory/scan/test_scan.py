"""Scans on a real Dask scheduler with two worker processes, all on loopback."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import jax
import pytest

import dualmode as dm
from dualmode import histfactory, native
from dualmode.histfactory.analysis.padding import common_shapes
from dualmode.histfactory.scan.folder import opened
from dualmode.histfactory.scan.point import Job, compute, survey
from dualmode.sampling.settings import Settings
from dualmode.scan import scan
from support.workspaces import saved, signal_grid

NAMES = ["007", "=1+1", "../up", "Case", "case", 'a,"b"', "1e5", "broken"]
SETTINGS = {"draws": 6000, "warmup": 150, "chains": 2, "seed": 3}
FLAGS = [f"--{name}={value}" for name, value in SETTINGS.items()]


def wait_for_points(folder, count):
    deadline = time.monotonic() + 120
    while len(list(folder.glob("points/*.json"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.slow
def test_a_disturbed_scan_gives_the_results_of_an_undisturbed_one(tmp_path, dualmode):
    background, patchset = signal_grid(NAMES)
    patchset["patches"][-1]["patch"][0]["value"]["data"].pop()
    files = saved(tmp_path, background=background, patchset=patchset)
    calm, killed, stopped = (tmp_path / name for name in ("calm", "killed", "stopped"))
    command = ["scan", files[0], "--patchset", files[1], *FLAGS]
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }

    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        address = cluster.scheduler_address
        status, out, err = dualmode(*command, "--out", calm, "--scheduler", address, "--json")
        expected = json.loads(out)["points"]
        assert status == 1
        assert "patch 'broken' failed: channel 'SR'" in err
        assert [point["status"] for point in expected.values()] == ["ok"] * 7 + ["failed"]

        arguments = map(str, [*command, "--out", stopped, "--scheduler", address])
        with subprocess.Popen(
            [sys.executable, "-m", "dualmode", *arguments], stderr=subprocess.DEVNULL
        ) as process:
            wait_for_points(stopped, 2)
            process.send_signal(signal.SIGINT)
        assert process.returncode == 130
        earlier = {
            path: path.stat().st_mtime_ns for path in stopped.glob("points/*") if "broken" not in path.name
        }
        assert 0 < len(earlier) < 7
        assert scan(*files, stopped, scheduler=address, **SETTINGS) == expected
        assert earlier == {path: path.stat().st_mtime_ns for path in earlier}

        victim = min(client.run(os.getpid).values())
        with ThreadPoolExecutor() as pool:
            running = pool.submit(scan, *files, killed, scheduler=address, **SETTINGS)
            wait_for_points(killed, 2)
            os.kill(victim, signal.SIGKILL)
            assert not running.done()
            assert running.result() == expected

    table = (calm / "limits.csv").read_text()
    assert table == (killed / "limits.csv").read_text() == (stopped / "limits.csv").read_text()
    rows = list(csv.DictReader(table.splitlines(), quoting=csv.QUOTE_NONNUMERIC))
    assert [row["name"] for row in rows] == [name.replace("=", "'=") for name in NAMES]
    assert len(list(calm.glob("points/*.json"))) == len(NAMES)
    assert (calm / "map.png").stat().st_size > 10_000
    model = histfactory.load(files[0], patchset=files[1], patch="Case")
    assert (rows[3]["m1"], rows[3]["cls_observed"]) == (400, pytest.approx(dm.cls_limit(model).observed))
    assert rows[3]["credible_limit"] == pytest.approx(rows[3]["cls_observed"], rel=0.25)

    shutil.rmtree(killed)  # one patch alone, on the command's own cluster
    assert dualmode(*command, "--out", killed, "--patch", "007", "--json").json["points"] == {
        "007": expected["007"]
    }
    for change in (["--seed", 4], ["--prior", "mu=HalfNormal(2)"], ["--poi", "rate"]):
        status, _, err = dualmode(*command, "--out", calm, *change)
        assert status == 2
        assert "other inputs or settings" in err


def test_cls_limits_alone_need_no_sampling(tmp_path, dualmode):
    background, patchset = signal_grid()
    files = saved(tmp_path, background=background, patchset=patchset)
    command = "scan", files[0], "--patchset", files[1], "--out", tmp_path / "out", "--workers", 1
    for name, point in dualmode(*command, "--limits", "cls", "--json").json["points"].items():
        model = histfactory.load(background, patchset=patchset, patch=name)
        assert point["cls_observed"] == pytest.approx(dm.cls_limit(model).observed)
        assert point["credible_limit"] is point["draws"] is None
    assert (tmp_path / "out/map.png").stat().st_size > 10_000
    assert "limits" in dualmode(*command).err  # the folder holds no credible limits to resume from
    assert "prior" in dualmode(*command, "--limits", "cls", "--prior", "mu=HalfNormal(2)").err


def test_credible_limits_alone():
    background, patchset = signal_grid()
    job = Job(background, None, None, {}, "native", Settings(chains=2), limits="credible")
    patch = histfactory.read_patchset(patchset).patches[0]
    point = compute(job, patch)
    assert point["credible_limit"] > point["poi_fit"]
    assert point["cls_observed"] is None


def test_a_worker_of_another_version_computes_nothing():
    background, patchset = signal_grid()
    job = Job(background, None, None, {}, "native", Settings(), version="0.0.1")
    with pytest.raises(dm.InputError, match=r"install 0\.0\.1 on every worker"):
        compute(job, histfactory.read_patchset(patchset).patches[0])


def test_a_jax_sampler_compiles_once_for_patches_of_different_shapes(caplog):
    background, patchset = signal_grid()
    job = Job(
        background, None, None, {"mu": "HalfNormal(2)"}, "numpyro", Settings(draws=400, warmup=100, chains=2)
    )
    patches = histfactory.read_patchset(patchset).patches
    shapes = [survey(job, patch) for patch in patches]
    assert len(set(shapes)) == 3
    [shape], compilations = common_shapes(shapes).values(), []
    for patch in patches:
        caplog.clear()
        with jax.log_compiles():
            point = compute(job, patch, shape)
        compilations.append(caplog.text.count("Compiling "))
        assert point["poi_mean"] == pytest.approx(point["poi_fit"], abs=0.4)
    assert compilations[0] > 0 == compilations[1] == compilations[2]


def test_foreign_damaged_and_newer_files_are_refused(tmp_path):
    with opened(tmp_path / "a", {"seed": 1}) as first, opened(tmp_path / "b", {"seed": 2}) as second:
        point = {"values": {"m": 1.0}, "status": "failed", "error": "none"}
        first.write("point", point)
        assert first.read("point", {"m": 1.0}) == point
        text = first.file_of("point").read_text()
        for content, message in (
            (text, "from another scan"),
            (text[:20], "damaged"),
            (text.replace('format": 1', 'format": 2'), "upgrade dualmode"),
        ):
            second.file_of("point").write_text(content)
            with pytest.raises(dm.InputError, match=message):
                second.read("point", {"m": 1.0})
        with (
            pytest.raises(dm.InputError, match="another scan is writing"),
            opened(tmp_path / "a", {"seed": 1}),
        ):
            pass


def test_a_dropped_option_is_a_change_too(tmp_path):
    with opened(tmp_path, {"seed": 1, "chain_method": "vectorized"}):
        pass
    with pytest.raises(dm.InputError, match="chain_method was"), opened(tmp_path, {"seed": 1}):
        pass


def test_a_fault_in_the_options_leaves_no_folder(tmp_path):
    with pytest.raises(dm.InputError, match="nearest names are 'mu'"):
        scan(*signal_grid(), tmp_path / "out", priors={"Mu": "HalfNormal(1)"})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("draws", "trusted"), [(100, True), (4, False)])
def test_a_point_draws_more_until_it_is_trusted_and_its_seed_repeats_it(draws, trusted):
    background, patchset = signal_grid()
    job = Job(background, None, None, {}, "native", Settings(draws=draws, chains=2))
    patches = histfactory.read_patchset(patchset).patches
    [shape] = common_shapes(survey(job, patch) for patch in patches).values()
    point = compute(job, patches[0], shape)
    assert point["trusted"] is trusted
    assert point["draws"] > draws
    assert any("not trusted" in text for text in point["warnings"]) is not trusted

    model = histfactory.load(background, patchset=patchset, patch=patches[0].name)
    again = native.sample(model, draws=point["draws"], chains=2, seed=point["seed"], progress=False)
    assert dm.credible_limit(model, again).value == point["credible_limit"]
