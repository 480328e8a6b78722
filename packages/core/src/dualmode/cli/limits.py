"""Upper limits, as `fit` and `sample` report them."""

import warnings

from dualmode.cli.output import to_precision
from dualmode.errors import InputError
from dualmode.histfactory.analysis.asymptotics import CLs, cls_limit
from dualmode.histfactory.analysis.credible import CredibleLimit
from dualmode.histfactory.likelihood import Likelihood


def find_cls(model: Likelihood) -> CLs | None:
    """The 95% CLs limit. A failure is a warning and None, so that the command's other results aren't lost."""
    try:
        return cls_limit(model)
    except InputError as error:
        warnings.warn(f"No CLs limit: {error}.", stacklevel=2)
        return None


def describe_credible(model: Likelihood, limit: CredibleLimit) -> str:
    value = to_precision(limit.value, limit.error)
    error = to_precision(limit.error, limit.error)
    remark = "; set by the prior's bound" if limit.set_by_bound else ""
    return f"95% credible limit: {_poi_name(model)} < {value} (Monte Carlo error {error}{remark})"


def describe_cls(model: Likelihood, limit: CLs | None) -> str:
    if limit is None:
        return "95% CLs limit:      none"
    minus2, minus1, median, plus1, plus2 = (f"{value:.4g}" for value in limit.expected)
    bands = f"expected {median}, ±1σ [{minus1}, {plus1}], ±2σ [{minus2}, {plus2}]"
    return f"95% CLs limit:      {_poi_name(model)} < {limit.observed:.4g} ({bands})"


def _poi_name(model: Likelihood) -> str:
    assert model.poi_index is not None
    return model.par_names[model.poi_index]
