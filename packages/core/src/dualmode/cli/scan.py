"""`dualmode scan`"""

import argparse

from dualmode.cli.inputs import fixed_of, priors_of, settings_of, source_of
from dualmode.cli.output import print_json, print_remark, print_table
from dualmode.errors import InputError
from dualmode.histfactory.analysis.scan.folder import Point
from dualmode.histfactory.analysis.scan.running import UnsavedScanError
from dualmode.scan import scan

_COLUMNS = {
    "poi_fit": "fit",
    "poi_error": "error",
    "credible_limit": "credible",
    "credible_error": "MC error",
    "cls_observed": "CLs",
    "cls_expected": "expected",
}


def run(arguments: argparse.Namespace) -> int:
    if not arguments.patchset:
        raise InputError("scan needs --patchset FILE; for a single model, use `dualmode sample --limit`")
    passed = {
        name: getattr(arguments, name) for name in ("measurement", "poi", "sampler", "scheduler", "workers")
    }
    try:
        points = scan(
            source_of(arguments),
            arguments.patchset,
            arguments.out,
            patches=arguments.patch or None,
            priors=priors_of(arguments) | fixed_of(arguments),
            **passed,
            **settings_of(arguments).keywords(),
        )
    except UnsavedScanError as error:
        _print(arguments, error.points)
        raise
    _print(arguments, points)
    print_remark(f"Wrote limits.csv and map.png in {arguments.out}")
    return int(any(point["status"] == "failed" for point in points.values()))


def _print(arguments: argparse.Namespace, points: dict[str, Point]) -> None:
    if arguments.json:
        print_json({"points": points})
    else:
        print_table(["patch", *_COLUMNS.values(), ""], [_row(name, point) for name, point in points.items()])
    if flagged := sum(bool(point.get("warnings")) for point in points.values()):
        print_remark(f"Warning: {flagged} of {len(points)} points have warnings; see limits.csv.")
    for name, point in points.items():
        if point["status"] == "failed":
            print_remark(f"dualmode: patch {name!r} failed: {point['error']}")


def _row(name: str, point: Point) -> list[str]:
    numbers = ("n/a" if point.get(key) is None else f"{point[key]:.4g}" for key in _COLUMNS)
    remark = "FAILED" if point["status"] == "failed" else "set by the bound" * point["set_by_bound"]
    return [name, *numbers, remark]
