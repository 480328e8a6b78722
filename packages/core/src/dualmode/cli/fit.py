"""`dualmode fit`: the maximum of the likelihood with its errors, and whatever else is asked of it."""

import argparse
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dualmode.cli.answers import Answer, Question, questions_of
from dualmode.cli.inputs import fixed_of, load_workspace, numbers_of
from dualmode.cli.output import print_json, print_line, print_remark, print_table, to_precision
from dualmode.errors import FitWarning, InputError, errors_in
from dualmode.histfactory.formats.files import read_bytes
from dualmode.histfactory.formats.loading import format_of, read_model
from dualmode.histfactory.likelihood import Likelihood, combined
from dualmode.optimize.fitting import caveats, fit_problem
from dualmode.optimize.result import Fit

_MOST_CORRELATIONS = 5
_WEAKEST_CORRELATION = 0.1
_MOST_CORRELATED = 2_000  # parameters; their matrix would cost far more than the fit


def run(arguments: argparse.Namespace) -> int:
    whole = _whole_model(arguments)
    model = whole.without(arguments.mask) if arguments.mask else whole
    questions = questions_of(
        arguments, model, whole
    )  # refuses any that make no sense before the work is done
    with _noting_warnings() as notes:
        fit = fit_problem(model.as_problem())
        document = _as_json(model, fit)
        if not arguments.json:
            _print_text(model, fit)
        for caveat in caveats(model.as_problem(), fit):
            warnings.warn(caveat, FitWarning, stacklevel=1)

        is_complete = bool(fit.converged)
        for question in questions:
            answer = _answer(question, fit)
            is_complete &= answer is not None
            document[question.key] = answer.document if answer else question.missing
            if answer and not arguments.json:
                print_line()
                answer.show()
    if arguments.json:
        print_json(document | {"warnings": notes})
    return 0 if is_complete else 1


def _whole_model(arguments: argparse.Namespace) -> Likelihood:
    """With all that the flags change of it, except the mask."""
    if arguments.apart and not arguments.combine:
        raise InputError("--apart says what --combine doesn't share; give that too")
    model = _combination(arguments) if arguments.combine else load_workspace(arguments, Likelihood)
    model = model.with_priors(fixed_of(arguments))
    if bounds := numbers_of("--bounds", arguments.bounds, "mu=-10,10"):
        model = model.with_bounds(bounds)
    injected = {name: value for name, [value] in numbers_of("--inject", arguments.inject, "mu=0").items()}
    return model.asimov(injected) if arguments.asimov or injected else model


def _combination(arguments: argparse.Namespace) -> Likelihood:
    """If two files have a channel of one name, every channel's name starts with its file's."""
    for_cards = {"mass": arguments.mass, "signals": arguments.signals}
    unset = dict.fromkeys(for_cards)
    cards = [path for path in (arguments.workspace, *arguments.combine) if path and _is_datacard(path)]
    own = unset if cards and arguments.workspace not in cards else for_cards  # with no card, it refuses them
    first = load_workspace(argparse.Namespace(**vars(arguments) | own | {"poi": None}), Likelihood)
    others = (read_model(path, **(for_cards if path in cards else unset)) for path in arguments.combine)
    models = [first, *map(Likelihood.of, others)]
    paths = [arguments.workspace or "example", *arguments.combine]
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise InputError("a workspace is given twice, which would count its data twice; drop one")
    channels = [name for model in models for name in model.channel_slices]
    if len(set(channels)) == len(channels):
        return combined(Likelihood, models, arguments.apart, arguments.poi)
    stems = [Path(path).name.partition(".")[0] for path in paths]
    labels = stems if len(set(stems)) == len(stems) else paths
    print_remark("The files share names of channels, which are taken to hold different events.")
    return combined(Likelihood, dict(zip(labels, models, strict=True)), arguments.apart, arguments.poi)


def _is_datacard(path: str) -> bool:
    """A pipe can be read only once, so it counts as none."""
    with errors_in(path):
        return Path(path).is_file() and format_of(read_bytes(Path(path))) == "datacard"


@contextmanager
def _noting_warnings() -> Iterator[list[str]]:
    """Each is shown once, and kept for the JSON."""
    notes: list[str] = []

    def note(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in notes:
            notes.append(str(message))
            print_remark(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = note
        yield notes


def _answer(question: Question, fit: Fit) -> Answer | None:
    """A failure is a warning and None, so that the command's other results aren't lost."""
    try:
        return question.answer(fit)
    except InputError as error:
        warnings.warn(f"No {question.title}: {error}.", stacklevel=1)
        return None


def _as_json(model: Likelihood, fit: Fit) -> dict[str, object]:
    rows = zip(model.par_names, fit.pars.tolist(), fit.errors.tolist(), strict=True)
    return {
        "logpdf": float(fit.logpdf),
        "converged": bool(fit.converged),
        "parameters": {name: {"value": value, "error": error} for name, value, error in rows},
    }


def _print_text(model: Likelihood, fit: Fit) -> None:
    parameters = zip(model.par_names, fit.pars.tolist(), fit.errors.tolist(), model.fixed, strict=True)
    rows = [
        [name, to_precision(value, error), _describe_error(error, fixed)]
        for name, value, error, fixed in parameters
    ]
    print_table(["parameter", "value", "error"], rows)
    print_line()
    print_line(f"logpdf = {float(fit.logpdf):.6f}; {'converged' if fit.converged else 'NOT CONVERGED'}")
    if not fit.converged:
        return
    _print_correlations(model.par_names, fit)
    if model.poi_index is not None:
        name, value, error = rows[model.poi_index]
        has_error = 0 < fit.errors[model.poi_index] < np.inf
        print_line(f"POI: {name} = {value} ± {error}" if has_error else f"POI: {name} = {value} ({error})")


def _describe_error(error: float, fixed: bool) -> str:
    """A parameter's error, or why it has none."""
    if fixed:
        return "fixed"
    if error == 0:
        return "on its bound"
    if error == np.inf:
        return "left open"
    return to_precision(error, error)


def _print_correlations(names: list[str], fit: Fit) -> None:
    if len(names) > _MOST_CORRELATED:
        print_line(f"Correlations are left out above {_MOST_CORRELATED:,} parameters.")
        return
    correlations = np.triu(np.asarray(fit.correlations), 1)  # each pair once
    strongest = np.argsort(-np.abs(correlations), axis=None)[:_MOST_CORRELATIONS]
    pairs = zip(*np.unravel_index(strongest, correlations.shape), strict=True)
    shown = [(row, column) for row, column in pairs if abs(correlations[row, column]) >= _WEAKEST_CORRELATION]
    if shown:
        print_line("Strongest correlations:")
    for row, column in shown:
        print_line(f"  {correlations[row, column]:+.2f}  {names[row]}, {names[column]}")
