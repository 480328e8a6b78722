"""What the hypothesis tests find."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from dualmode.contract import is_traced
from dualmode.tables import Tabular, frame, with_error

if TYPE_CHECKING:
    import pandas as pd

ROWS = ("observed", "expected -2σ", "expected -1σ", "expected", "expected +1σ", "expected +2σ")


def method_of(toys: int | None) -> str:
    """How a result's `repr` says where its p-values come from."""
    return f"{toys} toys" if toys else "asymptotic"


class _Values(NamedTuple):
    observed: float
    expected: tuple[float, ...]


class CLs(Tabular, _Values):
    """The CLs values from `cls`, or the limits from `cls_limit`.

    `observed` and `expected` unpack in that order. `expected` is at -2σ, -1σ, the median, +1σ and +2σ, as
    pyhf orders them. If they come from `toys`, then `observed_error` and `expected_errors` are their Monte
    Carlo errors; otherwise all three are None.
    """

    subject: str = "CLs"
    toys: int | None = None
    observed_error: float | None = None
    expected_errors: tuple[float, ...] | None = None

    @classmethod
    def of(
        cls, subject: str, values: Sequence[float], toys: int | None = None, errors: Sequence[float] = ()
    ) -> Self:
        """Makes a result from the observed value followed by the expected ones, and likewise their errors."""
        observed, *expected = values if is_traced(values) else map(float, values)
        found = cls(observed, tuple(expected))
        found.subject, found.toys = subject, toys
        if toys:
            found.observed_error, found.expected_errors = float(errors[0]), tuple(map(float, errors[1:]))
        return found

    def to_frame(self) -> "pd.DataFrame":
        """Returns a data frame with a row for the observed value and for each expected one."""
        columns = {"value": [self.observed, *self.expected]}
        if self.observed_error is not None and self.expected_errors:
            columns["error"] = [self.observed_error, *self.expected_errors]
        return frame(columns, {self.subject: ROWS})

    def __repr__(self) -> str:
        if not isinstance(self.observed, float):
            return f"CLs(observed={self.observed!r}, expected={self.expected!r})"
        observed = with_error(self.observed, self.observed_error or 0)
        expected = ", ".join(f"{value:.3g}" for value in self.expected)
        return f"CLs({self.subject}: observed {observed}, expected [{expected}]; {method_of(self.toys)})"


@dataclass(frozen=True, repr=False)
class Significance(Tabular):
    """How unlikely the data are without a signal, in standard deviations; 0 if there is no excess."""

    observed: float
    expected: float
    """The median if the POI is 1."""
    p_value: float
    expected_p_value: float
    toys: int | None = None
    observed_error: float | None = None
    """From here on the Monte Carlo errors, which only toys have."""
    expected_error: float | None = None
    p_value_error: float | None = None

    def to_frame(self) -> "pd.DataFrame":
        """Returns a data frame of the significance and the p-value, observed and expected."""
        columns = {
            "significance": [self.observed, self.expected],
            "p_value": [self.p_value, self.expected_p_value],
        }
        if self.observed_error is not None and self.expected_error is not None:
            columns["error"] = [self.observed_error, self.expected_error]
        return frame(columns, {"data": ["observed", "expected"]})

    def __repr__(self) -> str:
        observed = with_error(self.observed, self.observed_error or 0)
        method = method_of(self.toys)
        expected = with_error(self.expected, self.expected_error or 0)
        return f"Significance({observed}σ, p = {self.p_value:.3g}; expected {expected}σ; {method})"
