"""What `dualmode fit` can add to a fit. Each answer has a form for JSON, and one for reading."""

import argparse
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualmode.cli.inputs import assignments, numbers_of
from dualmode.cli.limits import describe_cls, with_bands
from dualmode.cli.output import print_line, print_table, to_precision
from dualmode.errors import InputError
from dualmode.histfactory.analysis.cls_curves import CLsCurve, cls_curve
from dualmode.histfactory.analysis.goodness import goodness_of_fit
from dualmode.histfactory.analysis.hypotheses import as_poi, cls, cls_limit, significance
from dualmode.histfactory.analysis.impacts import Ranking, breakdown, members_of, ranking
from dualmode.histfactory.analysis.results import CLs
from dualmode.histfactory.analysis.toy_runs import ToySettings
from dualmode.histfactory.analysis.yield_tables import yield_table
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.model.binned import POOLED_ERRORS
from dualmode.optimize.profiles import Profile, interval, profile
from dualmode.optimize.result import Fit
from dualmode.tables import with_error

_MOST_IMPACTS = 20  # in the text; the JSON has all
_MOST_POINTS = 1000  # along one axis of a profile


class Answer(NamedTuple):
    document: object
    show: Callable[[], None]
    drawable: Callable[[], Profile | Ranking | CLsCurve] | None = None
    """The result that `--plots` draws of it."""


class Question(NamedTuple):
    key: str
    """Of the JSON."""
    title: str
    answer: Callable[[Fit], Answer]
    missing: object = None
    """What the JSON holds if there is no answer."""


def questions_of(arguments: argparse.Namespace, model: Likelihood, whole: Likelihood) -> list[Question]:
    """Those that the flags ask, the quick ones first. `whole` has the channels that `model` masks."""
    toys, axes = _toy_options(arguments), _axes(arguments, model)
    groups = {
        name: text.split(",")
        for name, text in assignments("--group", arguments.group, "'jets=JES*,JER*'").items()
    }
    wants_breakdown, wants_cls = arguments.breakdown or bool(groups), arguments.cls is not None
    if arguments.limit or arguments.significance or arguments.ranking or wants_breakdown or wants_cls:
        model.free_poi()
    members_of(model, groups)
    mu = as_poi(arguments.cls or 0)
    offered = [
        (arguments.yields, Question("yields", "yields", partial(_yields, model, whole))),
        (arguments.intervals, Question("intervals", "intervals", lambda _: _intervals(model))),
        (axes, Question("profile", "profile", lambda _: _profile(model, axes))),
        (arguments.ranking, Question("ranking", "ranking", lambda _: _ranking(model))),
        (wants_breakdown, Question("breakdown", "breakdown", lambda _: _breakdown(model, groups or None))),
        (
            arguments.goodness,
            Question("goodness_of_fit", "goodness of fit", lambda _: _goodness(model, toys)),
        ),
        (
            arguments.significance,
            Question("significance", "significance", lambda _: _significance(model, toys)),
        ),
        (wants_cls, Question("cls", "CLs", lambda _: _cls(model, mu, toys))),
        (arguments.limit, Question("limits", "CLs limit", lambda _: _limit(model, toys), {"cls": None})),
    ]
    return [question for is_asked, question in offered if is_asked]


def _toy_options(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.toys is None:
        if arguments.scheduler:
            raise InputError("--scheduler is where toys run; give --toys N too")
        return {}
    if not (arguments.limit or arguments.significance or arguments.goodness or arguments.cls is not None):
        raise InputError(
            "--toys needs something to test; add --limit, --cls MU, --significance or --goodness"
        )
    return dataclasses.asdict(
        ToySettings(arguments.toys, arguments.seed, arguments.scheduler, arguments.progress)
    )


def _axes(arguments: argparse.Namespace, model: Likelihood) -> dict[str, np.ndarray]:
    axes = {}
    for name, (first, last, count) in numbers_of("--profile", arguments.profile, "mu=0,2,21").items():
        model.binned.parameters.find(name)
        if not (count.is_integer() and 1 <= count <= _MOST_POINTS):
            raise InputError(f"--profile {name}: the last number counts the points, from 1 to {_MOST_POINTS}")
        axes[name] = np.linspace(first, last, int(count))
    if len(axes) > 2:
        raise InputError("--profile takes one or two parameters; run the command again for others")
    return axes


def _line(document: object, text: str) -> Answer:
    return Answer(document, partial(print_line, text))


def _table(
    document: object, title: str, header: list[str], rows: list[list[str]], text_columns: int = 1
) -> Answer:
    def show() -> None:
        print_line(title)
        print_table(header, rows, text_columns)

    return Answer(document, show)


def _yields(model: Likelihood, whole: Likelihood, fit: Fit) -> Answer:
    """A masked channel's yields are predicted, and its data stay unseen."""
    postfit = yield_table(whole, fit)  # first, since only this one can fail
    stages = {"prefit": yield_table(whole), "postfit": postfit}
    table, document, rows = stages["prefit"], {}, []

    def entry(place: str | tuple[str, str]) -> dict[str, object]:
        found = {stage: each[place] for stage, each in stages.items()}
        label = [place, "(total)"] if isinstance(place, str) else list(place)
        rows.append([*label, *(with_error(*each) for each in found.values())])
        return {stage: {"value": value, "error": error} for stage, (value, error) in found.items()}

    for channel, count in zip(whole.binned.channels, table.observed.tolist(), strict=True):
        is_seen = channel.name in model.channel_slices
        names = [sample.name for sample in channel.samples]
        if channel.pooled_errors is not None:
            names.append(POOLED_ERRORS)
        samples = {name: entry((channel.name, name)) for name in names}
        document[channel.name] = {
            "samples": samples,
            "total": entry(channel.name),
            "observed": count if is_seen else None,
        }
        rows.append([channel.name, "(observed)", "", f"{count:.10g}" if is_seen else "masked"])
    return _table(document, "Yields:", ["channel", "sample", "pre-fit", "post-fit"], rows, text_columns=2)


def _intervals(model: Likelihood) -> Answer:
    others = [index for index in np.flatnonzero(model.as_problem().scales) if index != model.poi_index]
    indices = [index for index in (model.poi_index, *others) if index is not None and not model.held[index]]
    if not indices:
        raise InputError("there is no free POI or normalisation; name a parameter with --poi")
    document, rows = {}, []
    for found in (interval(model, model.par_names[index]) for index in indices):
        document[found.name] = {"value": found.best, **found._asdict(), "bounded": found.bounded}
        width = (found.upper - found.lower) / 2
        ends = [
            to_precision(end, width) + (" (bound)" if is_bound else "")
            for end, is_bound in zip(found, found.bounded, strict=True)
        ]
        rows.append([found.name, to_precision(found.best, width), *ends])
    return _table(document, "68% profile intervals:", ["parameter", "value", "from", "to"], rows)


def _profile(model: Likelihood, axes: dict[str, np.ndarray]) -> Answer:
    found = profile(model, axes)
    document = {"values": {name: axis.tolist() for name, axis in axes.items()}, "q": found.q.tolist()}
    places = np.stack(np.meshgrid(*axes.values(), indexing="ij"), axis=-1).reshape(-1, len(axes))
    rows = [[*(f"{x:.6g}" for x in place), f"{q:.4f}"] for place, q in zip(places, found.q.flat, strict=True)]
    table = _table(document, "Profile likelihood:", [*axes, "-2 log ratio"], rows, text_columns=0)
    return table._replace(drawable=(lambda: found) if min(found.q.shape) > 1 else None)


def _ranking(model: Likelihood) -> Answer:
    found = ranking(model)
    shown = list(found.items())[:_MOST_IMPACTS]
    largest = np.nanmax(np.abs([0, *(shift for _, each in shown for shift in each[2:])]))
    rows = [
        [name, with_error(each.value, each.error), *(to_precision(shift, largest / 10) for shift in each[2:])]
        for name, each in shown
    ]
    title = (
        f"Shifts of {found.poi} with a parameter held low or high (the largest {len(shown)} of {len(found)}):"
    )
    header = ["parameter", "value", "pre-fit low", "high", "post-fit low", "high"]
    document = [{"name": name, **each._asdict()} for name, each in found.items()]
    return _table(document, title, header, rows)._replace(drawable=lambda: found)


def _breakdown(model: Likelihood, groups: dict[str, list[str]] | None) -> Answer:
    found = breakdown(model, groups)
    unit = max(found["total"]) / 10
    rows = [[name, *(to_precision(part, unit) for part in share)] for name, share in found.items()]
    document = {name: share._asdict() for name, share in found.items()}
    return _table(document, f"Uncertainty of {found.poi}:", ["group", "error", "down", "up"], rows)


def _goodness(model: Likelihood, toys: dict[str, Any]) -> Answer:
    found = goodness_of_fit(model, **toys)
    basis = f"{found.toys} toys" if found.toys else f"dof {found.dof}"
    p_value = with_error(found.p_value, found.p_value_error or 0)
    return _line(
        dataclasses.asdict(found),
        f"Goodness of fit:    p = {p_value} (statistic {found.statistic:.4g}; {basis})",
    )


def _significance(model: Likelihood, toys: dict[str, Any]) -> Answer:
    found = significance(model, **toys)
    observed = with_error(found.observed, found.observed_error or 0)
    expected = with_error(found.expected, found.expected_error or 0)
    p_value = with_error(found.p_value, found.p_value_error or 0)
    basis = f"; {found.toys} toys" if toys else ""
    text = f"Significance:       {observed}σ, p = {p_value} (expected {expected}σ{basis})"
    return _line(dataclasses.asdict(found), text)


def _cls(model: Likelihood, mu: float, toys: dict[str, Any]) -> Answer:
    found = cls(model, mu, **toys)
    return _line(
        {"poi": mu, **_with_errors(found)}, f"CLs {found.subject}:".ljust(19) + f" {with_bands(found)}"
    )


def _limit(model: Likelihood, toys: dict[str, Any]) -> Answer:
    found = cls_limit(model, **toys)
    line = _line({"cls": _with_errors(found)}, describe_cls(model, found))
    return line._replace(drawable=lambda: cls_curve(model))


def _with_errors(found: CLs) -> dict[str, object]:
    errors = {
        "toys": found.toys,
        "observed_error": found.observed_error,
        "expected_errors": found.expected_errors,
    }
    return found._asdict() | (errors if found.toys else {})
