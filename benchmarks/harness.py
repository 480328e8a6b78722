"""What the benchmarks share: the workspaces, timing side by side, and tables."""

import argparse
import json
import math
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import dualmode as dm

jax.config.update("jax_enable_x64", True)

BENCHMARK_SET = (
    "ttbar_ljets_pruned",
    "1Lbb_700_250",
    "sbottom_C_signal",
    "agc_ttbar_ml",
    "cms_ttgamma_2L",
    "3L_offshell_bkg",
)


_PUBLISHED = Path(__file__).resolve().parents[2] / "shared" / "workspaces"


def published(name: str) -> Path:
    if not (path := _PUBLISHED / f"{name}.json").exists():
        raise SystemExit(f"this benchmark needs {name}.json in ../shared/workspaces")
    return path


def all_published() -> list[Path]:
    folder = published(BENCHMARK_SET[0]).parent
    return sorted(path for path in folder.glob("*.json") if "patchset" not in path.stem)


class Finished(NamedTuple):
    seconds: float
    output: bytes


def run_cold(arguments: Sequence[str | Path], python: str | Path = sys.executable) -> Finished:
    """Runs a `dualmode` command with `--json`, where it finds no compiled code from earlier runs."""
    command = [python, "-m", "dualmode", *arguments, "--json", "--no-progress"]
    with tempfile.TemporaryDirectory() as scratch:
        caches = {"XDG_CACHE_HOME": f"{scratch}/xdg", "PYTENSOR_FLAGS": f"base_compiledir={scratch}/pytensor"}
        began = time.perf_counter()
        output = subprocess.check_output(command, env=os.environ | caches, stderr=subprocess.DEVNULL)
        return Finished(time.perf_counter() - began, output)


def workspace_parser(description: str | None) -> argparse.ArgumentParser:
    def existing(text: str) -> Path:
        if not Path(text).exists():
            raise argparse.ArgumentTypeError(f"{text} doesn't exist")
        return Path(text)

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workspaces", nargs="*", type=existing, help="default: the benchmark set")
    if _PUBLISHED.exists():
        parser.set_defaults(workspaces=[published(name) for name in BENCHMARK_SET])
    return parser


def workspaces(arguments: argparse.Namespace) -> list[Path]:
    if not arguments.workspaces:
        raise SystemExit("the benchmark set is not in ../shared/workspaces; name some workspace files")
    return list(arguments.workspaces)


def with_free_poi(paths: Sequence[Path]) -> list[tuple[Path, dm.histfactory.Model]]:
    models = {path: dm.histfactory.load(path) for path in paths}
    return [(path, m) for path, m in models.items() if m.poi_index is not None and not m.fixed[m.poi_index]]


def load_pyhf(path: Path, *, validate: bool = False) -> tuple[Any, Any]:
    """pyhf's workspace and model, on its JAX back end. Only the timing of loading needs `validate`."""
    import pyhf

    if pyhf.tensorlib.name != "jax":
        pyhf.set_backend("jax", precision="64b")
    workspace = pyhf.Workspace(json.loads(path.read_text()), validate=validate)
    return workspace, workspace.model(poi_name=None, validate=validate)


def pyhf_logpdf(workspace: Any, model: Any) -> Callable[[jax.Array], jax.Array]:
    data = jnp.asarray(workspace.data(model))
    return lambda pars: model.logpdf(pars, data)[0]


def typical_points(model: dm.histfactory.Model, count: int) -> np.ndarray:
    """Draws from the constraint terms at which the likelihood is positive, as a sampler would visit."""
    rng, width = np.random.default_rng(0), np.full(len(model.init), 0.02)
    for constraint in model.constraints:
        width[constraint.index] = constraint.width if model.init[constraint.index] == 0 else 0.02
    for shrink in 0.8 ** np.arange(20):
        points = model.init + shrink * width * ~model.fixed * rng.normal(size=(20 * count, len(width)))
        possible = points[np.asarray(model.expected_yields(points)).min(axis=1) > 0]
        if len(possible) >= count:
            return possible[:count]
    raise SystemExit("found no points with positive rates")


def require_equal(name: str, found: Any, expected: Any, tolerance: float = 1e-9) -> None:
    for got, want in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        gap = np.abs(np.asarray(got) - want).max() / max(1, np.abs(want).max())
        if not gap <= tolerance:
            raise SystemExit(f"{name} differs by {gap:.1e}, so its time would mean nothing")


def compiled_loop(f: Callable[[jax.Array], Any], points: Any) -> Callable[[int], Any]:
    """Calls f n times inside one compiled loop, on each of the points in turn, and uses all it returns."""
    points = jnp.asarray(points)

    @jax.jit
    def loop(n: int, points: jax.Array) -> Any:
        def step(i: jax.Array, total: Any) -> Any:
            return jax.tree.map(jnp.add, total, f(points[i % len(points)]))

        return jax.lax.fori_loop(0, n, step, jax.tree.map(jnp.zeros_like, jax.eval_shape(f, points[0])))

    return lambda n: jax.block_until_ready(loop(n, points))


def repeated(f: Callable[[], Any]) -> Callable[[int], Any]:
    """Calls f n times from Python, and waits for the last."""

    def loop(n: int) -> Any:
        for _ in range(n - 1):
            f()
        return jax.block_until_ready(f())

    return loop


def seconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_per_call(loops: Mapping[str, Callable[[int], Any]], rounds: int = 7) -> dict[str, float]:
    """The median over rounds of about 0.1 s, which take turns so that all see the same machine."""
    counts = {}
    for name, loop in loops.items():
        loop(1)
        n = 1
        while (taken := seconds(lambda: loop(n))) < 0.02:  # noqa: B023
            n *= 4
        counts[name] = max(1, round(n * 0.1 / taken))
    times: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(rounds):
        for name, loop in loops.items():
            times[name].append(seconds(lambda: loop(counts[name])) / counts[name])  # noqa: B023
    return {name: float(np.median(taken)) for name, taken in times.items()}


def peak_megabytes() -> float:
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1000


def reset_peak_megabytes() -> float:
    """Lowers the process's peak memory to what it has now, and returns that."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_megabytes()


class Table:
    """Prints Markdown rows as they are measured."""

    def __init__(self, title: str, columns: Sequence[str]) -> None:
        self.columns = list(columns[1:])
        self.rows: list[Sequence[float]] = []
        print(f"\n{title}\n\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")

    def add(self, label: str, values: Iterable[float]) -> None:
        self.rows.append(list(values))
        print(f"| {label} | {' | '.join(map(rounded, self.rows[-1]))} |", flush=True)

    def column(self, name: str) -> list[float]:
        return [row[self.columns.index(name)] for row in self.rows]

    def last(self, name: str) -> float:
        return self.column(name)[-1]

    def add_geometric_mean(self) -> None:
        self.add("**geometric mean**", np.exp(np.log(self.rows).mean(axis=0)))


def rounded(value: float) -> str:
    """To three significant figures."""
    if math.isnan(value):  # not measured
        return ""
    if not value or math.isinf(value):
        return str(value)
    decimals = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, decimals):,.{max(0, decimals)}f}"


def describe_machine() -> None:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    processor = f"{len(names)} × {names[0]}" if names else platform.processor()
    print(
        f"{processor}, {dm.simd.current()} build, Python {platform.python_version()}, JAX {jax.__version__}"
    )


def main(description: str | None, *parts: Callable[[Sequence[Path]], Table]) -> None:
    """The command line of a benchmark whose parts each take the workspaces."""
    paths = workspaces(workspace_parser(description).parse_args())
    describe_machine()
    for part in parts:
        part(paths)
