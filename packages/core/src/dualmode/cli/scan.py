"""`dualmode scan`: the fit and the limits for every patch of a patchset."""

import argparse
from collections.abc import Iterable

from dualmode.cli.inputs import fixed_of, priors_of, settings_of, source_of
from dualmode.cli.output import print_json, print_remark, print_table
from dualmode.errors import InputError
from dualmode.histfactory.scan.records import Point, is_trusted
from dualmode.histfactory.scan.running import UnsavedScanError, scan
from dualmode.sampling.registry import default_sampler

_HEADINGS = {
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
    try:
        points = scan(
            source_of(arguments),
            arguments.patchset,
            arguments.out,
            patches=arguments.patch or None,
            measurement=arguments.measurement,
            poi=arguments.poi,
            priors=priors_of(arguments) | fixed_of(arguments),
            sampler=arguments.sampler or default_sampler(arguments.chain_method),
            scheduler=arguments.scheduler,
            workers=arguments.workers,
            limits=arguments.limits,
            **settings_of(arguments).keywords(),
        )
    except UnsavedScanError as error:
        _print(arguments, error.points)
        raise
    _print(arguments, points)
    print_remark(f"Wrote limits.csv and map.png in {arguments.out}")
    return 1 if any(point["status"] == "failed" for point in points.values()) else 0


def _print(arguments: argparse.Namespace, points: dict[str, Point]) -> None:
    if arguments.json:
        print_json({"points": points})
    else:
        skipped = {"cls": "credible", "credible": "cls"}.get(arguments.limits)
        headings = {key: text for key, text in _HEADINGS.items() if key.partition("_")[0] != skipped}
        rows = [_row(name, point, headings) for name, point in points.items()]
        print_table(["patch", *headings.values(), ""], rows)
    flagged = [name for name, point in points.items() if point["status"] == "ok" and point["warnings"]]
    if flagged:
        print_remark(f"Warning: {len(flagged)} of {len(points)} points have warnings; see limits.csv.")
    for name, point in points.items():
        if point["status"] == "failed":
            print_remark(f"dualmode: patch {name!r} failed: {point['error']}")


def _row(name: str, point: Point, keys: Iterable[str]) -> list[str]:
    numbers = [point.get(key) for key in keys]
    cells = ["n/a" if number is None else f"{number:.4g}" for number in numbers]
    if point["status"] == "failed":
        return [name, *cells, "FAILED"]
    flags = {"NOT TRUSTED": not is_trusted(point), "set by the bound": point["set_by_bound"]}
    return [name, *cells, "; ".join(flag for flag, applies in flags.items() if applies)]
