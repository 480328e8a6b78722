"""Measures every figure in docs/benchmarks.md, one script after another.

Each one's tables are printed, and kept in a folder. A run that was interrupted goes on from there.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import harness

HERE = Path(__file__).resolve().parent
FRAMEWORKS = ("numpyro", "blackjax", "pymc", "nutpie")
ON_ONE_CORE = ("time_series.py",)
NEEDS = {"nutpie_statespace.py": "pymc-extras"}  # which pins an older PyMC, and so isn't in the lock


def runs() -> dict[str, list[str | Path]]:
    """What follows `python`, by the name of the file that takes its output."""
    ttbar, one_lepton, sbottom = map(harness.published, harness.BENCHMARK_SET[:3])
    background, patchset = map(harness.published, ("3L_RJR_bkg", "3L_RJR_patchset"))
    published = harness.all_published()
    return {
        "speed": ["speed.py"],
        "release": ["release.py"],
        "loading": ["loading.py"],
        "fit": ["fit.py", sbottom, one_lepton],
        "limits": ["limits.py"],
        "toys": ["toys.py"],
        "ranking": ["ranking.py", one_lepton, sbottom],
        "datacards": ["datacards.py"],
        "derived": ["derived.py"],
        "time_series": ["time_series.py"],
        "nutpie_statespace": ["nutpie_statespace.py"],
        "nutpie_gradient": ["nutpie_gradient.py", ttbar],
        "overhead": ["overhead.py"],
        "products": ["products.py"],
        "reversal": ["reversal.py"],
        # The rest count and don't time, so they can share the machine.
        "convergence": ["convergence.py"],
        "calibration": ["calibration.py"],
        "divergences": ["divergences.py", *published],
        "divergences_patches": ["divergences.py", background, "--patchset", patchset, "--seeds", "1"],
        **{
            f"divergences_{name}": ["divergences.py", *published, "--sampler", name, "--seeds", "1"]
            for name in FRAMEWORKS
        },
        "preconditioning": ["preconditioning.py", "--seeds", "1"],
    }


def measure(script: str | Path, arguments: list[str | Path], kept: Path) -> bool:
    """Whether the script succeeded. Only then is its output kept."""
    command, lines = [sys.executable, "-u", HERE / script, *arguments], []
    if script in NEEDS:
        command[:1] = [os.environ.get("UV", "uv"), "run", "--no-sync", "--with", NEEDS[script], "python"]
    if script in ON_ONE_CORE:
        command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *command]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    if not process.returncode:
        kept.write_text("".join(lines))
    return not process.returncode


def main() -> None:
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=HERE, text=True).strip()
    parser, wanted = argparse.ArgumentParser(description=__doc__), runs()
    parser.add_argument("--out", type=Path, default=HERE.parent / "build" / "benchmarks" / commit)
    parser.add_argument("--only", nargs="+", choices=wanted, default=list(wanted), metavar="NAME")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in options.only:
        (script, *arguments), kept, began = wanted[name], options.out / f"{name}.md", time.perf_counter()
        print(f"\n## {name}\n", flush=True)
        if kept.exists():
            print(f"{kept.read_text()}\n(measured earlier; delete {kept} to repeat it)")
        elif measure(script, arguments, kept):
            print(f"\n({time.perf_counter() - began:.0f} s)")
        else:
            failed.append(name)
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
