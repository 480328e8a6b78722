"""`cls_curve`: CLs at many values of the POI."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Floats
from dualmode.histfactory.analysis.asymptotics import AsymptoticTest
from dualmode.histfactory.analysis.hypotheses import as_poi, cls_limit
from dualmode.histfactory.analysis.ratios import likelihood_for
from dualmode.histfactory.analysis.results import ROWS, CLs
from dualmode.histfactory.likelihood import Likelihood
from dualmode.tables import Tabular, frame

if TYPE_CHECKING:
    import pandas as pd

_POINTS, _PAST_THE_LIMITS = 41, 1.15


@dataclass(frozen=True, eq=False, repr=False)
class CLsCurve(Tabular):
    """Asymptotic CLs at rising `values` of the `poi`, and the `limit` at which it falls to 1 - `level`."""

    poi: str
    values: Floats
    observed: Floats
    expected: Floats
    """(values, 5), from -2σ to +2σ."""
    level: float
    limit: CLs
    is_asimov: bool
    """Whether `observed` is of Asimov data."""

    def to_frame(self) -> "pd.DataFrame":
        return frame(dict(zip(ROWS, [self.observed, *self.expected.T], strict=True)), {self.poi: self.values})

    def __repr__(self) -> str:
        return f"CLsCurve({len(self.values)} points; {self.limit.subject}: {self.limit.observed:.3g})"


def cls_curve(
    model: Likelihood, values: ArrayLike | None = None, *, level: float = 0.95, data: ArrayLike | None = None
) -> CLsCurve:
    """`cls` at each of these values of the POI, and by default from 0 to just past every limit.

    >>> from dualmode import histfactory
    >>> curve = cls_curve(histfactory.load(histfactory.example()), [0.0, 3.0])
    >>> curve.observed.round(2).tolist()
    [1.0, 0.0]
    """
    model = likelihood_for("CLs", model, data)
    given = None if values is None else np.unique([as_poi(value) for value in np.ravel(values)])
    limit = cls_limit(model, level=level)
    last = _PAST_THE_LIMITS * max(limit.observed, *limit.expected)
    tested = np.linspace(0, last, _POINTS) if given is None else given
    test = AsymptoticTest(model)
    rows = np.reshape([test.cls(mu) for mu in tested.tolist()], (-1, len(ROWS)))
    return CLsCurve(
        model.par_names[model.free_poi()], tested, rows[:, 0], rows[:, 1:], level, limit, model.is_asimov
    )
