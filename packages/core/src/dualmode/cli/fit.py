"""`dualmode fit`: the maximum of the likelihood with its errors, and whatever else is asked of it."""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dualmode.cli.answers import Answer, Question, questions_of
from dualmode.cli.inputs import fitted_model, plotting_of
from dualmode.cli.output import (
    noting_warnings,
    print_json,
    print_line,
    print_remark,
    print_table,
    to_precision,
)
from dualmode.errors import AsymptoticWarning, FitWarning, InputError
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.fitting import caveats, fit_problem
from dualmode.optimize.result import Fit

if TYPE_CHECKING:
    from dualmode.figures.style import Style

_MOST_CORRELATIONS = 5
_WEAKEST_CORRELATION = 0.1
_MOST_CORRELATED = 2_000  # parameters; their matrix would cost far more than the fit


def run(arguments: argparse.Namespace) -> int:
    whole = fitted_model(arguments, Likelihood)
    model = whole.without(arguments.mask) if arguments.mask else whole
    # These two refuse what makes no sense, before the work is done.
    questions = questions_of(arguments, model, whole)
    style = plotting_of(arguments, whole)
    answers: list[Answer] = []
    with noting_warnings() as notes:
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
            if answer:
                answers.append(answer)
            if answer and not arguments.json:
                print_line()
                answer.show()
    if arguments.json:
        print_json(document | {"warnings": notes})
    if style:
        _plot(model, fit, answers, style, arguments)
    return 0 if is_complete else 1


def _plot(
    model: Likelihood, fit: Fit, answers: Sequence[Answer], style: "Style", arguments: argparse.Namespace
) -> None:
    from dualmode.histfactory.plots.sets import figure_of, fit_figures, save_all

    figures = fit_figures(model, fit, style)
    with warnings.catch_warnings(action="ignore", category=AsymptoticWarning):  # the limit has given it
        for drawable in (answer.drawable() for answer in answers if answer.drawable):
            figures |= figure_of(model, drawable, style)
    paths = save_all(figures, Path(arguments.plots), arguments.image)
    print_remark(f"Wrote {', '.join(path.name for path in paths)} in {arguments.plots}")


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
