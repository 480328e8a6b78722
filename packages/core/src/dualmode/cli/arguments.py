"""The command line's grammar."""

import argparse
from typing import NoReturn

from dualmode.errors import printable
from dualmode.sampling.settings import Settings
from dualmode.version import __version__

_STYLE = "ALICE, ATLAS, CMS, DUNE or LHCb; or a TOML file with labels, units and bin edges too"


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
        if name != "scan":  # which takes pyhf's patchsets only
            _add_datacard(command)
        command.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
        return command

    add_command("inspect", "describe a workspace: channels, parameters, and what will run it")

    fit = add_command("fit", "find the maximum of the likelihood, with errors and correlations")
    _add_fitted_model(fit)
    _add_answers(fit)
    _add_toys(fit)
    _add_plots(fit, "the yields, the pulls and the correlations, and of any profile, ranking or limit")

    sample = add_command("sample", "sample the posterior with NUTS")
    _add_sampling(sample)
    sample.add_argument(
        "--limit", action="store_true", help="add the POI's 95%% credible and CLs upper limits"
    )
    _add_plots(sample, "the posterior")
    sample.add_argument("--out", type=_path, metavar="FILE", help="write the posterior to this netCDF file")

    report = add_command("report", "fit, test, rank and sample, and write it all as one web page")
    report.add_argument("--out", type=_path, metavar="DIR", required=True, help="the folder for the report")
    report.add_argument(
        "--skip",
        action="append",
        default=[],
        choices=("limits", "ranking", "posterior"),
        help="leave this part out",
    )
    report.add_argument("--style", type=_path, help=_STYLE)
    _add_fitted_model(report)
    _add_sampling(report)

    scan = add_command("scan", "fit every patch of a patchset and find its limits, on Dask")
    _add_sampling(scan)
    scan.add_argument(
        "--out", type=_path, metavar="DIR", required=True, help="the folder for the results; a rerun resumes"
    )
    scan.add_argument(
        "--limits",
        choices=("cls", "credible", "both"),
        default="both",
        help="cls samples nothing (default: both)",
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
        "workspace",
        nargs="?",
        metavar="WORKSPACE",
        help="pyhf JSON, HS3, HistFactory XML or a Combine datacard",
    )
    source.add_argument("--example", action="store_true", help="use the packaged example workspace")
    command.add_argument("--measurement", metavar="NAME", help="default: the workspace's first")
    command.add_argument(
        "--poi", metavar="NAME", help="the parameter of interest (default: the measurement's)"
    )
    command.add_argument("--m", dest="measurement", help=argparse.SUPPRESS)  # it has always been short for it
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


def _add_datacard(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("for a Combine datacard")
    group.add_argument("--mass", type=float, metavar="M", help="what $MASS and MH stand for")
    group.add_argument(
        "--signals",
        choices=("together", "each"),
        help="one strength r for all signals, or r_PROCESS for each (default: together)",
    )


def _add_fitted_model(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("the model and its data")

    def add_repeated(flag: str, metavar: str, meaning: str) -> None:
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=meaning)

    add_repeated("--combine", "FILE", "add another workspace; parameters of the same name are shared")
    add_repeated("--apart", "NAME", "with --combine: don't share this parameter, or those that match")
    add_repeated("--bounds", "NAME=LOW,HIGH", "other bounds for a parameter, as in mu=-10,10")
    add_repeated("--mask", "CHANNEL", "leave out a channel, or those that match a pattern such as 'SR*'")
    group.add_argument("--asimov", action="store_true", help="use the data that the nominal model expects")
    add_repeated("--inject", "NAME=VALUE", "use Asimov data, made with a parameter at this value")


def _add_answers(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("what to add to the fit")
    for flag, meaning in {
        "--limit": "the POI's 95%% CLs upper limit",
        "--significance": "how strongly the data reject a POI of 0",
        "--intervals": "68%% profile intervals of the POI and the other free normalisations",
        "--goodness": "the goodness of fit, against the saturated model",
        "--ranking": "each parameter's impact on the POI, by refits",
        "--breakdown": "the POI's uncertainty by groups of parameters (default: a datacard's, or by type)",
        "--yields": "each sample's yields by channel, before and after the fit",
    }.items():
        group.add_argument(flag, action="store_true", help=meaning)
    group.add_argument("--cls", type=float, metavar="MU", help="CLs at this value of the POI")
    group.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="NAME=PATTERNS",
        help="a group of the breakdown, as in 'jets=JES*,JER*'",
    )
    group.add_argument(
        "--profile",
        action="append",
        default=[],
        metavar="NAME=FROM,TO,N",
        help="the profile likelihood at N values of a parameter; twice for a grid of two",
    )


def _add_plots(command: argparse.ArgumentParser, subjects: str) -> None:
    group = command.add_argument_group("figures")
    group.add_argument(
        "--plots", type=_path, metavar="DIR", help=f"write figures of {subjects} into this folder"
    )
    group.add_argument("--style", type=_path, help=_STYLE)
    group.add_argument("--image", choices=("png", "pdf", "svg"), default="png", help="default: png")


def _add_toys(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("toys, for --limit, --cls, --significance and --goodness")
    group.add_argument("--toys", type=int, metavar="N", help="for each hypothesis (default: none)")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="the same seed gives the same toys")
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask scheduler (default: this machine's cores)"
    )
    group.add_argument("--no-progress", dest="progress", action="store_false", help="hide the progress bar")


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
    command.add_argument("--ma", dest="max_tree_depth", type=int, help=argparse.SUPPRESS)  # likewise short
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
