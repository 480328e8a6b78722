"""The command line's grammar."""

import argparse
from typing import NoReturn

from dualmode.errors import printable
from dualmode.sampling.settings import Settings
from dualmode.version import __version__


class _Parser(argparse.ArgumentParser):
    """Escapes control characters in its errors, which may quote a file's name."""

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="dualmode", description="Inference on HistFactory likelihoods, through a native kernel."
    )
    parser.add_argument("--version", action="version", version=f"dualmode {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        _add_workspace(command)
        command.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
        return command

    add_command("inspect", "describe a workspace: channels, parameters, and what will run it")

    fit = add_command("fit", "find the maximum of the likelihood, with errors and correlations")
    fit.add_argument("--limit", action="store_true", help="add the POI's 95%% CLs upper limit")

    sample = add_command("sample", "sample the posterior with NUTS")
    _add_sampling(sample)
    sample.add_argument(
        "--limit", action="store_true", help="add the POI's 95%% credible and CLs upper limits"
    )
    sample.add_argument(
        "--plots", type=_path, metavar="DIR", help="write plots of the posterior into this folder"
    )
    sample.add_argument("--out", type=_path, metavar="FILE", help="write the posterior to this netCDF file")

    scan = add_command("scan", "fit every patch of a patchset and find its limits, on Dask")
    _add_sampling(scan)
    scan.add_argument(
        "--out", type=_path, metavar="DIR", required=True, help="the folder for the results; a rerun resumes"
    )
    cluster = scan.add_mutually_exclusive_group()
    cluster.add_argument("--scheduler", metavar="ADDRESS", help="an existing Dask scheduler")
    cluster.add_argument(
        "--workers", type=int, metavar="N", help="of the local cluster (default: one per core)"
    )
    return parser


def _path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the name is empty; is a shell variable unset?")
    return text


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
    command.add_argument("--patchset", type=_path, metavar="FILE", help="a pyhf patchset for the workspace")
    command.add_argument(
        "--patch",
        action="append",
        default=[],
        metavar="PATCH",
        help="a patch of the patchset, by name or by values (200,100); or else a JSON Patch file",
    )
    command.add_argument(
        "--fix", action="append", default=[], metavar="NAME=VALUE", help="hold a parameter at a value"
    )


def _add_sampling(command: argparse.ArgumentParser) -> None:
    def add_integer(flag: str, default: int, meaning: str) -> None:
        command.add_argument(
            flag, type=int, default=default, metavar="N", help=f"{meaning} (default: {default})"
        )

    command.add_argument(
        "--sampler",
        metavar="NAME",
        help="native, numpyro, pymc, nutpie or blackjax (default: native, or numpyro for vectorized chains)",
    )
    command.add_argument(
        "--prior",
        action="append",
        default=[],
        metavar="NAME=PRIOR",
        help="replace a parameter's bounds and constraint, as in 'mu=HalfNormal(2)'",
    )
    add_integer("--draws", Settings.draws, "draws kept per chain")
    add_integer("--warmup", Settings.warmup, "adaptation steps per chain")
    add_integer("--chains", Settings.chains, "number of chains")
    add_integer("--seed", Settings.seed, "the same seed gives the same draws")
    command.add_argument(
        "--target-accept",
        type=float,
        default=Settings.target_accept,
        metavar="P",
        help="a higher one takes smaller steps (default: 0.8, or 0.9 if warm-up diverges)",
    )
    add_integer("--max-tree-depth", Settings.max_tree_depth, "at most 2^N gradients per draw")
    command.add_argument(
        "--chain-method",
        choices=("parallel", "vectorized"),
        help="on threads, or all in one batch (default: vectorized from 64 chains on an accelerator)",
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
