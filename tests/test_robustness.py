"""Hostile sizes, fuzzing, interruptions and leaks. Each runs in a process of its own."""

import ast
import gzip
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dualmode.histfactory.formats import ceilings
from support.workspaces import MU, modifier, sample, workspace

TESTS = Path(__file__).parent
DUALMODE = sys.executable, "-m", "dualmode"


@pytest.mark.parametrize(
    ("fuzzer", "cases", "outcome"),
    [("loader", 1500, "loaded"), ("readers", 600, "loaded"), ("kernels", 4000, "ran, damaged")],
)
@pytest.mark.sampled(one_in=3)
def test_a_short_seeded_fuzzing_run(fuzzer, cases, outcome):
    command = [sys.executable, "-m", f"fuzz.{fuzzer}", "--cases", str(cases)]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    outcomes = ast.literal_eval(done.stdout)
    assert min(outcomes[outcome], outcomes["refused"]) > cases / 10


def one_channel(bins, *modifiers, samples=1):
    rows = (sample(f"s{i}", [1] * bins, MU, *modifiers) for i in range(samples))
    return json.dumps(workspace({"SR": ([1] * bins, *rows)})).encode()


def many(kind, count):
    return (modifier(kind, f"m{i}") for i in range(count))


OVERSIZED = {
    "the file is over": lambda file: file.truncate(ceilings.FILE_BYTES + 1),
    "decompressed size is over": lambda file: file.write(
        gzip.compress(b" " * 2**24) * (ceilings.FILE_BYTES // 2**23)
    ),
    "nested more than 64": lambda file: file.write(b'{"channels":' * 10**6),
    "1,000,001 bins": lambda file: file.write(one_channel(ceilings.BINS + 1)),
    "100,000,001 parameters": lambda file: file.write(one_channel(10**4, *many("shapefactor", 10**4))),
    "pairs of a modifier and a bin": lambda file: file.write(one_channel(10**5, *many("normfactor", 10**4))),
    "1,001 samples in 'SR'": lambda file: file.write(one_channel(1, samples=1001)),
    "6,001 parameters in this fit": lambda file: file.write(one_channel(1, *many("normfactor", 6000))),
}


@pytest.mark.parametrize("message", OVERSIZED)
@pytest.mark.sampled(one_in=2)
def test_past_a_ceiling_the_refusal_needs_little_memory_or_time(message, tmp_path):
    with (tmp_path / "large.json").open("wb") as file:
        OVERSIZED[message](file)
    caps = {resource.RLIMIT_DATA: 500 * 2**20, resource.RLIMIT_CPU: 20}
    code = f"import resource, sys; [resource.setrlimit(k, (v, v)) for k, v in {caps}.items()]; "
    code += "from dualmode.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "fit", tmp_path / "large.json"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert message in done.stderr


@pytest.mark.parametrize(("number", "word"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")])
def test_a_signal_ends_an_endless_run_and_leaves_the_earlier_file_whole(small_file, tmp_path, number, word):
    (out := tmp_path / "posterior.nc").write_text("earlier")
    options = (
        "--sampler",
        "native",
        "--warmup",
        "1000000000",
        "--no-precondition",
        "--no-progress",
        "--out",
        out,
    )
    with subprocess.Popen(
        [*DUALMODE, "sample", small_file, *options], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert "Sampling" in process.stderr.readline()
            time.sleep(1)
            process.send_signal(number)
            assert process.wait(60) == 128 + number
        finally:
            process.kill()
        assert process.stderr.read() == f"dualmode: {word}\n"
    assert out.read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == [out, small_file]


HEAP_LIMIT, RESIDENT_LIMIT = 10_000, 400_000  # bytes per round


@pytest.mark.slow
def test_gradients_and_loads_leak_nothing_and_a_small_leak_would_show():
    environment = os.environ | {"PYTHONMALLOC": "malloc"}
    printed = subprocess.check_output([sys.executable, "-m", "support.leaks"], cwd=TESTS, env=environment)
    growths = json.loads(printed)
    for work in ("gradients", "loads"):
        assert growths[work]["heap"] < HEAP_LIMIT < growths[f"leaky {work}"]["heap"], growths
        assert growths[work]["resident"] < RESIDENT_LIMIT, growths
    assert growths["leaky pages"]["resident"] > RESIDENT_LIMIT, growths
