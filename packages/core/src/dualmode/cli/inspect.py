"""`dualmode inspect`"""

import argparse
from typing import Any

from dualmode import devices, simd
from dualmode.cli.inputs import load_model
from dualmode.cli.output import print_json, print_line, print_table
from dualmode.errors import InputError
from dualmode.histfactory.likelihood import Likelihood


def run(arguments: argparse.Namespace) -> int:
    report = _describe(load_model(arguments, Likelihood))
    (print_json if arguments.json else _print)(report)
    return 0


def _describe(model: Likelihood) -> dict[str, Any]:
    binned, parameters, source = model.binned, model.binned.parameters, model.binned.source
    kinds = [
        parameters.kinds[name] for name, part in parameters.slices.items() for _ in parameters.names[part]
    ]
    constraints = {c.index: {"kind": c.kind, "centre": c.centre, "width": c.width} for c in model.constraints}
    rows = zip(
        model.par_names, kinds, model.init.tolist(), model.bounds.tolist(), model.fixed.tolist(), strict=True
    )
    start, problem = model.numpy_yields(), None
    try:
        model.as_problem().check_bounds(model.init, model.bounds, model.fixed)
        model.check_rates()
    except InputError as error:
        problem = str(error)
    return {
        "measurement": source.measurement,
        "measurements": source.measurements,
        "poi": None if model.poi_index is None else model.par_names[model.poi_index],
        "simd": simd.current(),
        "path": devices.path_of(model.yields_kernel),
        "cuda_build": model.yields_kernel.on_cuda is not None,
        "interpolation": dict(source.interpolations),
        "digest": binned.digest,
        "bins": model.n_bins,
        "modifiers": dict(sorted(source.modifiers.items())),
        "channels": {
            channel.name: {
                "bins": channel.n_bins,
                "samples": [sample.name for sample in channel.samples],
                "observed": float(model.counts[bins].sum()),
                "expected": float(start[bins].sum()),
            }
            for channel, bins in zip(binned.channels, model.channel_slices.values(), strict=True)
        },
        "parameters": {
            name: {
                "type": kind,
                "init": init,
                "bounds": bounds,
                "fixed": fixed,
                "constraint": constraints.get(i),
            }
            for i, (name, kind, init, bounds, fixed) in enumerate(rows)
        },
        "ignored_settings": source.ignored_settings,
        "problem": problem,
    }


def _print(report: dict[str, Any]) -> None:
    channels, parameters = report["channels"], report["parameters"]
    fixed = sum(parameter["fixed"] for parameter in parameters.values())
    others = [name for name in report["measurements"] if name != report["measurement"]]
    print_line(
        f"{len(channels)} channels, {report['bins']} bins, {len(parameters)} parameters ({fixed} fixed)"
    )
    print_line(
        f"Measurement: {report['measurement']}" + (f" (others: {', '.join(others)})" if others else "")
    )
    print_line(
        f"POI: {report['poi'] or 'none, as the measurement names no single parameter; choose one with --poi'}"
    )
    print_line("Modifiers: " + ", ".join(f"{count} {kind}" for kind, count in report["modifiers"].items()))
    print_line("Interpolation: normsys {normsys}, histosys {histosys}".format(**report["interpolation"]))
    cuda = "with" if report["cuda_build"] else "without"
    print_line(f"Kernel: {devices.PATHS[report['path']]}; {report['simd']} build, {cuda} CUDA")
    if report["ignored_settings"]:
        print_line(
            f"Ignored settings, for parameters that don't exist: {', '.join(report['ignored_settings'])}"
        )
    if report["problem"]:
        print_line(f"Problem: {report['problem']}")
    print_line()
    print_table(
        ["channel", "bins", "samples", "observed", "expected"],
        [
            [name, str(c["bins"]), str(len(c["samples"])), f"{c['observed']:.6g}", f"{c['expected']:.6g}"]
            for name, c in channels.items()
        ],
    )
    print_line()
    print_table(
        ["parameter", "type", "constraint", "start", "bounds"],
        [
            [
                name,
                p["type"],
                "{kind} {centre:.4g} ± {width:.3g}".format(**p["constraint"]) if p["constraint"] else "none",
                f"{p['init']:g}",
                "fixed" if p["fixed"] else "[{:g}, {:g}]".format(*p["bounds"]),
            ]
            for name, p in parameters.items()
        ],
        text_columns=3,
    )
