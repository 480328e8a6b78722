"""The command line's grammar."""

import argparse
from typing import TYPE_CHECKING

import dualmode
from dualmode.inference.settings import Settings

if TYPE_CHECKING:
    from dualmode.histfactory import Model


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dualmode", description="Inference on HistFactory likelihoods, through a native kernel."
    )
    parser.add_argument("--version", action="version", version=f"dualmode {dualmode.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        _add_workspace(command)
        command.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
        return command

    add_command("inspect", "describe a workspace: channels, parameters, and what will run it")
    add_command("fit", "find the maximum of the likelihood, with errors and correlations")
    _add_sampling(add_command("sample", "sample the posterior with NUTS"))
    return parser


def _add_workspace(command: argparse.ArgumentParser) -> None:
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "workspace", nargs="?", metavar="WORKSPACE", help="a pyhf JSON file, plain or gzipped"
    )
    source.add_argument("--example", action="store_true", help="use the packaged example workspace")
    command.add_argument("--measurement", metavar="NAME", help="default: the workspace's first")
    command.add_argument(
        "--poi", metavar="NAME", help="the parameter of interest (default: the measurement's)"
    )


def _add_sampling(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--sampler", default="numpyro", metavar="NAME", help="numpyro (the default), pymc, nutpie or blackjax"
    )
    for flag, kind, meaning in (
        ("draws", int, "draws kept per chain"),
        ("warmup", int, "adaptation steps per chain"),
        ("chains", int, "number of chains"),
        ("seed", int, "the same seed gives the same draws"),
        (
            "target-accept",
            float,
            "a higher one takes smaller steps (default: 0.8, or 0.9 if warm-up diverges)",
        ),
        ("max-tree-depth", int, "at most 2^N gradients per draw"),
    ):
        command.add_argument(
            f"--{flag}",
            type=kind,
            default=getattr(Settings, flag.replace("-", "_")),
            metavar="N" if kind is int else "P",
            help=f"{meaning} (default: %(default)s)" if kind is int else meaning,
        )
    command.add_argument(
        "--no-progress", dest="progress", action="store_false", help="hide the progress bars"
    )
    command.add_argument(
        "--no-precondition",
        dest="precondition",
        action="store_false",
        help="leave the metric to the sampler's own adaptation",
    )
    command.add_argument("--out", metavar="FILE", help="write the posterior to this netCDF file")


def load_model(arguments: argparse.Namespace) -> "Model":
    from dualmode import histfactory

    source = histfactory.example() if arguments.example else arguments.workspace
    return histfactory.load(source, measurement=arguments.measurement, poi=arguments.poi)
