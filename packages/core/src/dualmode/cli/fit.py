"""`dualmode fit`"""

import argparse

import numpy as np

from dualmode.cli.inputs import load_model
from dualmode.cli.limits import describe_cls, find_cls
from dualmode.cli.output import print_json, print_line, print_remark, print_table, to_precision
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.fitting import numpy_fit
from dualmode.optimize.result import Fit


def run(arguments: argparse.Namespace) -> int:
    model = load_model(arguments, Likelihood)
    if arguments.limit:
        model.free_poi()
    result = numpy_fit(model.as_problem())
    limits = {"limits": find_cls(model)} if arguments.limit else {}
    rows = zip(model.par_names, result.pars.tolist(), result.errors.tolist(), strict=True)
    parameters = {name: {"value": value, "error": error} for name, value, error in rows}
    if arguments.json:
        print_json(
            {
                "logpdf": float(result.logpdf),
                "converged": bool(result.converged),
                "parameters": parameters,
                **limits,
            }
        )
    else:
        _print(model, result)
        if limits:
            print_line(describe_cls(model, limits["limits"]))
    if result.converged:
        return int(bool(limits) and limits["limits"]["cls"] is None)
    print_remark(
        "dualmode: the fit did not converge, so it has no errors. The maximum may lie where a rate is 0, "
        "or some free parameters may not be told apart; tighten a bound or fix a parameter."
    )
    return 1


def _print(model: Likelihood, result: Fit) -> None:
    rows, errors = [], np.asarray(result.errors)
    for name, value, error, fixed in zip(
        model.par_names, result.pars.tolist(), errors, model.fixed, strict=True
    ):
        remark = (
            "fixed" if fixed else "on its bound" if error == 0 else "no effect" if error == np.inf else None
        )
        rows.append([name, to_precision(value, error), remark or to_precision(error, error)])
    print_table(["parameter", "value", "error"], rows)
    print_line()
    print_line(f"logpdf = {float(result.logpdf):.6f}; {'converged' if result.converged else 'NOT CONVERGED'}")
    if not result.converged:
        return
    correlations = np.triu(np.asarray(result.correlations), 1)
    strongest = np.unravel_index(np.argsort(-np.abs(correlations), axis=None)[:5], correlations.shape)
    if pairs := [(i, j) for i, j in zip(*strongest, strict=True) if abs(correlations[i, j]) >= 0.1]:
        print_line("Strongest correlations:")
        for i, j in pairs:
            print_line(f"  {correlations[i, j]:+.2f}  {rows[i][0]}, {rows[j][0]}")
    if model.poi_index is not None:
        name, value, error = rows[model.poi_index]
        print_line(
            f"POI: {name} = {value}"
            + (f" ± {error}" if 0 < errors[model.poi_index] < np.inf else f" ({error})")
        )
