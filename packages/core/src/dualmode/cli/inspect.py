"""`dualmode inspect`: a workspace's channels and parameters, and what will run it."""

import argparse
from typing import TypedDict

from dualmode import devices, simd
from dualmode.cli.inputs import load_model
from dualmode.cli.output import print_json, print_line, print_table
from dualmode.errors import InputError
from dualmode.histfactory.likelihood import Likelihood


class _Channel(TypedDict):
    bins: int
    samples: list[str]
    observed: float
    expected: float


class _Constraint(TypedDict):
    kind: str
    centre: float
    width: float


class _Parameter(TypedDict):
    type: str
    init: float
    bounds: list[float]
    fixed: bool
    constraint: _Constraint | None


class _Report(TypedDict):
    """What `--json` prints, and what the text is made from."""

    measurement: str
    measurements: tuple[str, ...]
    poi: str | None
    simd: str
    path: str
    cuda_build: bool
    interpolation: dict[str, str]
    digest: str
    bins: int
    modifiers: dict[str, int]
    channels: dict[str, _Channel]
    parameters: dict[str, _Parameter]
    ignored_settings: tuple[str, ...]
    problem: str | None


def run(arguments: argparse.Namespace) -> int:
    report = _describe(load_model(arguments, Likelihood))
    if arguments.json:
        print_json(report)
    else:
        _print_overview(report)
        print_line()
        _print_channels(report["channels"])
        print_line()
        _print_parameters(report["parameters"])
    return 0


def _describe(model: Likelihood) -> _Report:
    source = model.binned.source
    return _Report(
        measurement=source.measurement,
        measurements=source.measurements,
        poi=None if model.poi_index is None else model.par_names[model.poi_index],
        simd=simd.current(),
        path=devices.path_of(model.yields_kernel),
        cuda_build=model.yields_kernel.on_cuda is not None,
        interpolation=dict(source.interpolations),
        digest=model.binned.digest,
        bins=model.n_bins,
        modifiers=dict(sorted(source.modifiers.items())),
        channels=_describe_channels(model),
        parameters=_describe_parameters(model),
        ignored_settings=source.ignored_settings,
        problem=_fault_at_start(model),
    )


def _describe_channels(model: Likelihood) -> dict[str, _Channel]:
    expected = model.numpy_yields()
    return {
        channel.name: _Channel(
            bins=channel.n_bins,
            samples=[sample.name for sample in channel.samples],
            observed=float(model.counts[bins].sum()),
            expected=float(expected[bins].sum()),
        )
        for channel, bins in zip(model.binned.channels, model.channel_slices.values(), strict=True)
    }


def _describe_parameters(model: Likelihood) -> dict[str, _Parameter]:
    parameters = model.binned.parameters
    constraints = {
        term.index: _Constraint(kind=term.kind, centre=term.centre, width=term.width)
        for term in model.constraints
    }
    described = {}
    for modifier, part in parameters.slices.items():
        for index in range(part.start, part.stop):
            described[parameters.names[index]] = _Parameter(
                type=parameters.kinds[modifier],
                init=float(parameters.init[index]),
                bounds=parameters.bounds[index].tolist(),
                fixed=bool(parameters.fixed[index]),
                constraint=constraints.get(index),
            )
    return described


def _fault_at_start(model: Likelihood) -> str | None:
    """Why a fit or a sampler would refuse to start, if it would."""
    try:
        model.as_problem().check_bounds(model.init, model.bounds, model.fixed)
        model.check_rates()
    except InputError as error:
        return str(error)
    return None


def _print_overview(report: _Report) -> None:
    channels, parameters = report["channels"], report["parameters"]
    fixed = sum(parameter["fixed"] for parameter in parameters.values())
    others = [name for name in report["measurements"] if name != report["measurement"]]
    alternatives = f" (others: {', '.join(others)})" if others else ""
    poi = report["poi"] or "none, as the measurement names no single parameter; choose one with --poi"
    modifiers = ", ".join(f"{count} {kind}" for kind, count in report["modifiers"].items())
    codes = report["interpolation"]
    cuda = "with" if report["cuda_build"] else "without"

    print_line(
        f"{len(channels)} channels, {report['bins']} bins, {len(parameters)} parameters ({fixed} fixed)"
    )
    print_line(f"Measurement: {report['measurement']}{alternatives}")
    print_line(f"POI: {poi}")
    print_line(f"Modifiers: {modifiers}")
    if codes:
        print_line(f"Interpolation: {', '.join(f'{kind} {code}' for kind, code in codes.items())}")
    print_line(f"Kernel: {devices.PATHS[report['path']]}; {report['simd']} build, {cuda} CUDA")
    if ignored := report["ignored_settings"]:
        print_line(f"Ignored settings, for parameters that don't exist: {', '.join(ignored)}")
    if report["problem"]:
        print_line(f"Problem: {report['problem']}")


def _print_channels(channels: dict[str, _Channel]) -> None:
    rows = [
        [
            name,
            str(channel["bins"]),
            str(len(channel["samples"])),
            f"{channel['observed']:.6g}",
            f"{channel['expected']:.6g}",
        ]
        for name, channel in channels.items()
    ]
    print_table(["channel", "bins", "samples", "observed", "expected"], rows)


def _print_parameters(parameters: dict[str, _Parameter]) -> None:
    rows = []
    for name, parameter in parameters.items():
        term = parameter["constraint"]
        constraint = f"{term['kind']} {term['centre']:.4g} ± {term['width']:.3g}" if term else "none"
        lower, upper = parameter["bounds"]
        bounds = "fixed" if parameter["fixed"] else f"[{lower:g}, {upper:g}]"
        rows.append([name, parameter["type"], constraint, f"{parameter['init']:g}", bounds])
    print_table(["parameter", "type", "constraint", "start", "bounds"], rows, text_columns=3)
