"""Times sampling, start-up and a scan beside a released commit, which it installs in `build/releases/`."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

import harness

RELEASE = "983ad8f"
SAMPLERS = ("native", "numpyro", "nutpie")
ROOT = Path(__file__).resolve().parents[1]


def install(commit: str) -> Path:
    """The Python of an environment that has the commit, with the versions that it locked."""
    folder = ROOT / "build" / "releases" / commit
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    uv = os.environ.get("UV", "uv")  # `uv run` says where it is
    subprocess.run([uv, "sync", "--quiet", "--no-dev", "--no-active"], cwd=folder, check=True)
    return folder / ".venv" / "bin" / "python"


def effective_samples(pythons: Sequence[Path], paths: Sequence[Path]) -> harness.Table:
    def rates(python: Path, path: Path) -> list[float]:
        command = [python, Path(__file__).with_name("sampler_rate.py"), path, *SAMPLERS]
        return [float(word) for word in subprocess.check_output(command, stderr=subprocess.DEVNULL).split()]

    columns = ["workspace", *(f"{name} at {RELEASE}" for name in SAMPLERS), *(f"× {n}" for n in SAMPLERS)]
    table = harness.Table("Effective samples a second then, and how many times as many now", columns)
    for path in paths:
        then, now = (rates(python, path) for python in pythons)
        table.add(path.stem, [*then, *(new / old for old, new in zip(then, now, strict=True))])
    table.add_geometric_mean()
    return table


def first_draws(pythons: Sequence[Path], path: Path) -> harness.Table:
    title = f"`dualmode sample --warmup 4 --draws 4` on {path.stem}, cold, s"
    table = harness.Table(title, ["sampler", RELEASE, "now", "× as fast"])
    for sampler in (*SAMPLERS, "blackjax", "pymc"):
        arguments = ["sample", path, "--sampler", sampler, "--warmup", "4", "--draws", "4"]
        then, now = (harness.run_cold(arguments, python).seconds for python in pythons)
        table.add(sampler, [then, now, then / now])
    return table


def scans(pythons: Sequence[Path], workspace: Path, patchset: Path) -> harness.Table:
    columns = ["version", "points", "with a CLs limit", "with a warning", "least POI ESS", "s", "× as fast"]
    table, limits = harness.Table(f"`dualmode scan` of {patchset.stem}, cold", columns), []
    for label, python in zip((RELEASE, "now"), pythons, strict=True):
        with tempfile.TemporaryDirectory() as out:
            done = harness.run_cold(["scan", workspace, "--patchset", patchset, "--out", out], python)
        points = json.loads(done.output)["points"].values()
        limits.append([point["cls_observed"] for point in points])
        found = sum(limit is not None for limit in limits[-1])
        warned = sum(bool(point["warnings"]) for point in points)
        ess = min(point["ess_bulk"] for point in points)
        gain = (table.last("s") if table.rows else done.seconds) / done.seconds
        table.add(label, [len(points), found, warned, ess, done.seconds, gain])
    ratios = [now / then for then, now in zip(*limits, strict=True) if then and now]
    harness.require_equal("the CLs limits", [min(ratios), max(ratios)], [1.0, 1.0], 0.01)
    return table


def main() -> None:
    paths = harness.workspaces(harness.workspace_parser(__doc__).parse_args())
    pythons = install(RELEASE), Path(sys.executable)
    harness.describe_machine()
    effective_samples(pythons, paths)
    first_draws(pythons, paths[0])
    scans(pythons, harness.published("3L_RJR_bkg"), harness.published("3L_RJR_patchset"))


if __name__ == "__main__":
    main()
