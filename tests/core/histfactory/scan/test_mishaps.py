"""Scans that meet damaged files, full disks, signals, dying workers and machines without dualmode."""

import contextlib
import errno
import functools
import json
import os
import pathlib
import signal
import subprocess
import sys
import time

import distributed
import psutil
import pytest

import dualmode as dm
from dualmode.histfactory.analysis.cluster import connected
from dualmode.histfactory.analysis.tasks import run_tasks
from dualmode.scan import scan
from support import scan_tasks
from support.command import in_shell
from support.workspaces import saved, signal_grid

SETTINGS = {"draws": 200, "warmup": 150, "chains": 2}
FLAGS = [f"--{name}={value}" for name, value in SETTINGS.items()]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def address():
    """A scheduler and a worker within this process."""
    options = {"processes": False, "protocol": "tcp://", "n_workers": 1, "threads_per_worker": 1}
    with distributed.LocalCluster(**options, **LOOPBACK) as cluster:
        yield cluster.scheduler_address


def command(folder, *grid):
    background, patchset = saved(folder, **dict(zip(("background", "patchset"), grid, strict=True)))
    return "scan", background, "--patchset", patchset, "--out", folder / "out", *FLAGS


def damaged(point):
    """Each field missing and of a wrong type, and other values than the patch's."""
    for field in point:
        if field not in ("draws", "trusted"):  # which an older point lacks
            yield {key: value for key, value in point.items() if key != field}
        yield {**point, field: [[1]]}
    for values in ({"m1": 100.0}, {"m1": 100.0, "m2": None}):
        yield {**point, "values": values}
    yield from (None, [], {"values": point["values"], "status": "failed"})


def test_a_damaged_file_is_named_with_the_way_out(tmp_path, address):
    resume = functools.partial(scan, *signal_grid(["only"]), tmp_path, scheduler=address, **SETTINGS)
    points = resume()
    [file] = tmp_path.glob("points/*")
    stored, table = json.loads(file.read_text()), (tmp_path / "limits.csv").read_text()
    for point in damaged(stored["point"]):
        file.write_text(json.dumps({**stored, "point": point}))
        with pytest.raises(dm.InputError, match=f"{file.name} is damaged.*delete it"):
            resume()

    stored["point"]["values"] = dict(reversed(stored["point"]["values"].items()))
    file.write_text(json.dumps(stored))
    assert resume() == points
    assert (tmp_path / "limits.csv").read_text() == table

    (tmp_path / "scan.json").write_text('{"dualmode_scan_format": 1, "inputs": []}')
    with pytest.raises(dm.InputError, match=r"scan\.json is damaged"):
        resume()


@pytest.mark.parametrize(("full_at", "shown"), [(3, 2), (5, 3)], ids=["second point", "table"])
def test_a_full_disk_keeps_the_points_so_far(dualmode, monkeypatch, tmp_path, address, full_at, shown):
    arguments = *command(tmp_path, *signal_grid()), "--scheduler", address, "--json"
    write_text, written = pathlib.Path.write_text, []

    def fill_up(path, *content, **options):
        write_text(path, *content, **options)
        written.append(path.name)
        if len(written) == full_at:  # scan.json is the first
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:
        patched.setattr(pathlib.Path, "write_text", fill_up)
        status, out, err = dualmode(*arguments)
    assert status == 1
    assert f"{written[-1]}: No space left on device" in err
    assert not list(tmp_path.rglob(".*"))
    so_far = json.loads(out)["points"]
    assert len(so_far) == shown
    assert so_far.items() <= dualmode(*arguments).json["points"].items()


def test_control_characters_in_patches_never_reach_the_terminal(dualmode, tmp_path, address):
    background, patchset = signal_grid(["good\x1b[2J", "bad\x07"])
    patchset["metadata"]["labels"][0] = "m\x9b"
    patchset["patches"][1]["patch"][0]["path"] = "/\x1b[0m"
    status, out, err = dualmode(*command(tmp_path, background, patchset), "--scheduler", address)
    assert status == 1
    assert r"good\x1b[2J: ok" in err
    assert (out + err).replace("\n", "").isprintable()


def test_draws_that_cannot_fit_leave_no_folder(tmp_path):
    with pytest.raises(dm.InputError, match="of memory"):
        scan(*signal_grid(), tmp_path / "out", draws=10**9, chains=1000)
    assert not list(tmp_path.iterdir())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def running_in_group(leader):
    members = []
    for process in psutil.process_iter():
        with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getpgid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members


slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("send", "number", "moment"),
    [
        slow(os.killpg, signal.SIGINT, "starting"),
        (os.kill, signal.SIGTERM, "sampling"),
        slow(os.killpg, signal.SIGINT, "sampling"),
        slow(os.kill, signal.SIGTERM, "starting"),
        slow(os.killpg, signal.SIGTERM, "starting"),
        slow(os.killpg, signal.SIGTERM, "sampling"),
    ],
)
def test_a_signal_leaves_no_traceback_worker_or_temporary_file(tmp_path, send, number, moment):
    """A terminal and a batch system signal the whole group of processes, and `kill` the command alone."""
    background, patchset = signal_grid(["broken", "endless"])
    patchset["patches"][0]["patch"][0]["value"]["data"].pop()
    arguments = *command(tmp_path, background, patchset), "--warmup=1000000000", "--no-precondition"
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        in_shell('exec "$@"', *arguments, "--workers=1"),
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch)},
        start_new_session=True,
    ) as process:
        try:
            wait_until(lambda: len(running_in_group(process.pid)) >= 3)  # with a resource tracker, a worker
            if moment == "sampling":
                assert "broken: failed" in process.stderr.readline()
            time.sleep(1 if moment == "sampling" else 0.1)
            send(process.pid, number)
            assert process.wait(60) == 128 + number
            wait_until(lambda: not running_in_group(process.pid))
        finally:
            for each in running_in_group(process.pid):
                each.kill()
        assert process.stderr.read() in ("dualmode: interrupted\n", "dualmode: terminated\n")
    assert not list(scratch.iterdir())
    assert not list(tmp_path.glob("out/**/.*"))


def test_one_worker_takes_the_tasks_in_order():
    tasks = dict.fromkeys("abcdefgh", scan_tasks.now)
    with connected(None, 1) as client:
        starts = dict(run_tasks(client, "job", tasks))
    assert sorted(starts, key=starts.get) == list(tasks)


@pytest.mark.slow
def test_a_task_that_kills_its_workers_fails_alone():
    tasks = {"beside": scan_tasks.linger, "guilty": scan_tasks.crash, "behind": scan_tasks.linger}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        outcomes = dict(run_tasks(client, "job", tasks))
    assert "4 workers died while it was the only point running" in outcomes.pop("guilty")
    assert outcomes == {"beside": 3, "behind": 3}


@pytest.mark.slow
def test_a_worker_that_keeps_dying_fails_no_task():
    tasks = dict.fromkeys("abcdef", functools.partial(scan_tasks.crash_on_worker, 0))
    options = {"n_workers": 2, "threads_per_worker": 1, "scheduler_kwargs": {"allowed_failures": 0}}
    with distributed.LocalCluster(**options, **LOOPBACK) as cluster, distributed.Client(cluster) as client:
        before = set(client.nthreads())
        assert dict(run_tasks(client, "job", tasks)) == dict.fromkeys(tasks, 3)
        assert len(before - set(client.nthreads())) == 1


def test_a_local_cluster_that_has_lost_every_worker_does_not_wait_for_ever():
    with connected(None, 1) as client:
        client.sync(client.cluster.workers[0].close)
        with pytest.raises(OSError, match="every worker has died"):
            dict(run_tasks(client, "job", {"only": len}))


@contextlib.contextmanager
def dask_command(*arguments, with_dualmode):
    hide = "" if with_dualmode else "sys.modules['dualmode'] = None; "
    code = f"import sys; {hide}from dask.__main__ import main; main()"
    options = "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"
    with subprocess.Popen([sys.executable, "-c", code, *map(str, arguments), *options]) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.mark.slow
def test_workers_need_dualmode_and_the_scheduler_does_not(tmp_path):
    file = tmp_path / "scheduler.json"
    with dask_command("scheduler", "--port=0", "--scheduler-file", file, with_dualmode=False):
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        worker = "worker", address, "--no-nanny", "--nthreads=1", "--local-directory", tmp_path
        resume = functools.partial(scan, *signal_grid(), tmp_path / "out", scheduler=address, **SETTINGS)
        with (
            dask_command(*worker, with_dualmode=False),
            pytest.raises(dm.InputError, match=r"missing on the Dask workers at tcp://127\.0\.0\.1:"),
        ):
            resume()
        with dask_command(*worker, with_dualmode=True):
            assert [point["status"] for point in resume().values()] == ["ok"] * 3
