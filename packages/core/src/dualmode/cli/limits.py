"""Upper limits, as `fit` and `sample` report them."""

import warnings
from typing import Any

from dualmode.cli.output import to_precision
from dualmode.errors import InputError
from dualmode.histfactory.analysis.asymptotics import cls_limit
from dualmode.histfactory.analysis.credible import CredibleLimit
from dualmode.histfactory.likelihood import Likelihood


def find_cls(model: Likelihood) -> dict[str, Any]:
    """A failure is a warning, so that the command's other results aren't lost."""
    try:
        return {"cls": cls_limit(model)._asdict()}
    except InputError as error:
        warnings.warn(f"No CLs limit: {error}.", stacklevel=2)
        return {"cls": None}


def describe_credible(model: Likelihood, limit: CredibleLimit) -> str:
    value, error = (to_precision(x, limit.error) for x in (limit.value, limit.error))
    remark = "; set by the prior's bound" * limit.set_by_bound
    return f"95% credible limit: {_poi(model)} < {value} (Monte Carlo error {error}{remark})"


def describe_cls(model: Likelihood, limits: dict[str, Any]) -> str:
    if not (found := limits["cls"]):
        return "95% CLs limit:      none"
    bands = "expected {2:.4g}, ±1σ [{1:.4g}, {3:.4g}], ±2σ [{0:.4g}, {4:.4g}]".format(*found["expected"])
    return f"95% CLs limit:      {_poi(model)} < {found['observed']:.4g} ({bands})"


def _poi(model: Likelihood) -> str:
    assert model.poi_index is not None
    return model.par_names[model.poi_index]
