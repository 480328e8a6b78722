"""What a scan finds for each patch. These are plain dicts, as `scan` returns them and as they are stored."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

Number: TypeAlias = float | None
"""None stands for a number that is missing or isn't finite."""

Values: TypeAlias = dict[str, float | str]
"""Where a patch lies on the grid, by the patchset's labels."""

Limits: TypeAlias = Literal["cls", "credible", "both"]

CLS_COLUMNS = (
    "cls_observed",
    "cls_expected_minus2",
    "cls_expected_minus1",
    "cls_expected",
    "cls_expected_plus1",
    "cls_expected_plus2",
)
"""The keys of the CLs limits, in the order that a test gives them."""


class Results(TypedDict):
    """The fit, the posterior and the limits of one patched model. `docs/scans.md` explains each."""

    poi: str
    poi_fit: Number
    poi_error: Number
    logpdf: Number
    converged: bool
    poi_mean: Number
    poi_sd: Number
    credible_limit: Number
    credible_error: Number
    set_by_bound: bool
    cls_observed: Number
    cls_expected_minus2: Number
    cls_expected_minus1: Number
    cls_expected: Number
    cls_expected_plus1: Number
    cls_expected_plus2: Number
    ess_bulk: Number
    r_hat: Number
    divergences: int | None
    seed: int | None
    warnings: list[str]
    # Points that an earlier version stored lack these.
    draws: NotRequired[int | None]
    trusted: NotRequired[bool]


class ComputedPoint(Results):
    values: Values
    status: Literal["ok"]


class FailedPoint(TypedDict):
    values: Values
    status: Literal["failed"]
    error: str


Point: TypeAlias = ComputedPoint | FailedPoint


def is_trusted(point: Point) -> bool:
    """Whether any credible limit that it has can be relied on. An older point is judged by its warnings."""
    return point["status"] == "ok" and point.get("trusted", not point["warnings"])
