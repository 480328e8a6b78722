"""Upper limits, as `fit` and `sample` report them."""

import warnings

from dualmode.cli.output import to_precision
from dualmode.errors import InputError
from dualmode.histfactory.analysis.credible import CredibleLimit
from dualmode.histfactory.analysis.results import CLs
from dualmode.histfactory.likelihood import Likelihood
from dualmode.tables import with_error


def find_cls(model: Likelihood) -> CLs | None:
    """The 95% CLs limit. A failure is a warning and None, so that the command's other results aren't lost."""
    from dualmode.histfactory.analysis.hypotheses import cls_limit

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
    return f"95% CLs limit:      {_poi_name(model)} < {with_bands(limit)}"


def with_bands(found: CLs) -> str:
    """The observed value and the expected ones; from toys, each with its Monte Carlo error."""
    errors = found.expected_errors or (0,) * len(found.expected)
    minus2, minus1, median, plus1, plus2 = map(with_error, found.expected, errors)
    bands = f"expected {median}, ±1σ [{minus1}, {plus1}], ±2σ [{minus2}, {plus2}]"
    toys = f"; {found.toys} toys" if found.toys else ""
    return f"{with_error(found.observed, found.observed_error or 0)} ({bands}{toys})"


def _poi_name(model: Likelihood) -> str:
    assert model.poi_index is not None
    return model.par_names[model.poi_index]
