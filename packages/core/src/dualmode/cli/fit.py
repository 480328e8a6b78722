"""`dualmode fit`: the maximum of the likelihood, with errors, correlations and a CLs limit."""

import argparse

import numpy as np

from dualmode.cli.inputs import load_model
from dualmode.cli.limits import describe_cls, find_cls
from dualmode.cli.output import print_json, print_line, print_remark, print_table, to_precision
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.fitting import numpy_fit
from dualmode.optimize.result import Fit

_MOST_CORRELATIONS = 5
_WEAKEST_CORRELATION = 0.1


def run(arguments: argparse.Namespace) -> int:
    model = load_model(arguments, Likelihood)
    if arguments.limit:
        model.free_poi()  # refuses a model without one before the work is done
    fit = numpy_fit(model.as_problem())
    limit = find_cls(model) if arguments.limit else None

    if arguments.json:
        document = _as_json(model, fit)
        if arguments.limit:
            document["limits"] = {"cls": limit._asdict() if limit else None}
        print_json(document)
    else:
        _print_text(model, fit)
        if arguments.limit:
            print_line(describe_cls(model, limit))

    if not fit.converged:
        print_remark(
            "dualmode: the fit did not converge, so it has no errors. The maximum may lie where a rate is 0, "
            "or some free parameters may not be told apart; tighten a bound or fix a parameter."
        )
        return 1
    return 1 if arguments.limit and limit is None else 0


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
        return "no effect"
    return to_precision(error, error)


def _print_correlations(names: list[str], fit: Fit) -> None:
    correlations = np.triu(np.asarray(fit.correlations), 1)  # each pair once
    strongest = np.argsort(-np.abs(correlations), axis=None)[:_MOST_CORRELATIONS]
    pairs = zip(*np.unravel_index(strongest, correlations.shape), strict=True)
    shown = [(row, column) for row, column in pairs if abs(correlations[row, column]) >= _WEAKEST_CORRELATION]
    if shown:
        print_line("Strongest correlations:")
    for row, column in shown:
        print_line(f"  {correlations[row, column]:+.2f}  {names[row]}, {names[column]}")
