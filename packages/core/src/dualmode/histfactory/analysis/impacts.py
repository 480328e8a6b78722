"""What the POI's uncertainty comes from, by refits: `ranking` for each parameter, `breakdown` for groups."""

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Floats, Indices, Mask
from dualmode.density.problem import ByName
from dualmode.errors import FitWarning, InputError, errors_in, matching
from dualmode.histfactory.analysis.ratios import likelihood_for
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.maxima import maximise
from dualmode.optimize.profiler import Profiler
from dualmode.optimize.profiles import ONE_SIGMA, interval_of, start_profiler
from dualmode.tables import Rows, some_of

_PARAMETERS_AT_ONCE = 128  # each has four fits, and each fit a box of all parameters
_SUMS = ("systematic", "statistical", "total")


class Impact(NamedTuple):
    """A parameter's best value and error, and the POI's shift when it is held one width or one error off."""

    value: float
    error: float
    prefit_down: float
    prefit_up: float
    postfit_down: float
    postfit_up: float


class Share(NamedTuple):
    """A part of the POI's uncertainty: by the Hessian, and by the two sides of its profile interval."""

    error: float
    down: float
    up: float


class Ranking(Rows[Impact]):
    """The `Impact` of each free parameter on the `poi`, by name, from the largest after the fit down."""

    row_kind = "parameter"

    def __init__(self, poi: str, impacts: Mapping[str, Impact]) -> None:
        super().__init__(impacts, Impact._fields)
        self.poi = poi

    def __repr__(self) -> str:
        shifts = [f"{name} {each.postfit_down:+.2g}/{each.postfit_up:+.2g}" for name, each in self.items()]
        return f"Ranking(shifts of {self.poi}: {some_of(shifts, 3)})"


class Breakdown(Rows[Share]):
    """The `Share` of each group by its name, and then those named systematic, statistical and total."""

    row_kind = "group"

    def __init__(self, poi: str, shares: Mapping[str, Share]) -> None:
        super().__init__(shares, Share._fields)
        self.poi = poi

    def __repr__(self) -> str:
        groups = [name for name in self if name not in _SUMS]
        shares = [f"{name} {self[name].error:.2g}" for name in (*reversed(_SUMS), *groups)]
        return f"Breakdown(errors of {self.poi}: {some_of(shares)})"


def ranking(model: Likelihood, *, data: ArrayLike | None = None, bounds: ByName | None = None) -> Ranking:
    """Ranks the parameters by how far the POI moves when each is held above and below its best value.

    Each is moved by its constraint's width (pre-fit; not at all if it has none) and by its error (post-fit),
    and all the rest are fitted again. `data` and `bounds` are as for `fit`.

    >>> from dualmode import histfactory
    >>> largest, impact = next(iter(ranking(histfactory.load(histfactory.example())).items()))
    >>> impact.postfit_up * impact.postfit_down < 0
    True
    """
    model = likelihood_for("a ranking", model, data)
    poi = model.free_poi()
    profiler = start_profiler(model.as_problem(), bounds)
    best = profiler.best.pars
    lower, upper = profiler.box.T
    errors = profiler.errors()
    _require_measured(model, errors)
    widths = model.binned.parameters.constraint_widths()
    measured = np.where(np.isfinite(errors), errors, 0)
    values = np.clip(best + np.array([-widths, widths, -measured, measured]), lower, upper).T

    ranked = np.flatnonzero((lower < upper) & (np.arange(len(best)) != poi))
    pois = np.empty((len(ranked), 4))
    for first in range(0, len(ranked), _PARAMETERS_AT_ONCE):
        rows = slice(first, first + _PARAMETERS_AT_ONCE)
        pois[rows] = _refitted_poi(profiler, poi, ranked[rows], values[ranked[rows]])
    if failed := [repr(model.par_names[index]) for index in ranked[np.isnan(pois).any(1)]]:
        warnings.warn(f"refits with {some_of(failed)} held failed, and give NaN", FitWarning, stacklevel=2)
    _warn_if_bounded(model, profiler, np.append(pois, best[poi]), "its shifts")

    shifts = pois - best[poi]
    postfit_shifts = shifts[:, 2:]
    order = np.argsort(-np.nan_to_num(np.abs(postfit_shifts)).max(1), kind="stable")
    table = np.column_stack([best[ranked], errors[ranked], shifts])
    names = model.par_names
    return Ranking(names[poi], {names[ranked[row]]: Impact(*table[row].tolist()) for row in order})


def breakdown(
    model: Likelihood,
    groups: Mapping[str, str | Iterable[str]] | None = None,
    *,
    data: ArrayLike | None = None,
    bounds: ByName | None = None,
) -> Breakdown:
    """Finds how much of the POI's uncertainty goes, in quadrature, when each group is held at its best fit.

    `groups` gives each one's parameters by names or patterns, such as `{"jets": ["JES*", "JER*"]}`; by
    default they are a datacard's own, or one for each type of modifier. The statistical share is what
    remains with every constrained parameter held. Shares of correlated groups don't add up to the total.

    >>> from dualmode import histfactory
    >>> shares = breakdown(histfactory.load(histfactory.example()), {"MC statistics": "stat_*"})
    >>> shares["MC statistics"].error < shares["systematic"].error < shares["total"].error
    True
    """
    model = likelihood_for("a breakdown", model, data)
    poi, members = model.free_poi(), members_of(model, groups)
    profiler = start_profiler(model.as_problem(), bounds)
    ends = interval_of(profiler, poi, ONE_SIGMA)  # first, since it may find a better maximum
    _require_measured(model, profiler.errors())
    _warn_if_bounded(model, profiler, np.array(ends), "its uncertainties")

    def share_without(is_held: Mask) -> Share:
        best = profiler.best.pars
        is_held = is_held & (np.arange(len(best)) != poi)
        rest = Profiler(profiler.problem, best[None], np.where(is_held[:, None], best[:, None], profiler.box))
        found = interval_of(rest, poi, ONE_SIGMA)
        return Share(float(rest.errors()[poi]), found.best - found.lower, found.upper - found.best)

    def less(whole: Share, part: Share) -> Share:
        return Share(*(math.sqrt(max(a * a - b * b, 0)) for a, b in zip(whole, part, strict=True)))

    total = Share(float(profiler.errors()[poi]), ends.best - ends.lower, ends.upper - ends.best)
    statistical = share_without(model.binned.parameters.is_constrained)
    shares = {name: less(total, share_without(is_member)) for name, is_member in members.items()}
    sums = zip(_SUMS, (less(total, statistical), statistical, total), strict=True)
    return Breakdown(model.par_names[poi], shares | dict(sums))


def _refitted_poi(profiler: Profiler, poi: int, indices: Indices, values: Floats) -> Floats:
    """The POI with each parameter held at each of its row of `values`. Its best value needs no fit."""
    best = profiler.best.pars
    rows, columns = np.nonzero(values != best[indices, None])
    boxes = np.tile(profiler.box, (len(rows), 1, 1))
    boxes[np.arange(len(rows)), indices[rows]] = values[rows, columns, None]
    fits = maximise(profiler.problem, best[None], boxes)
    pois = np.full(values.shape, best[poi])
    pois[rows, columns] = np.where(fits.converged, fits.pars[:, poi], np.nan)
    return pois


def _require_measured(model: Likelihood, errors: Floats) -> None:
    """An open POI stays wherever a refit starts, which would pass for an impact of 0."""
    poi = model.free_poi()
    if np.isinf(errors[poi]):
        raise InputError(
            f"the data leave {model.par_names[poi]!r} open, so nothing has an impact on it; add a channel "
            "that measures it, or fix a parameter that can stand in for it"
        )


def _warn_if_bounded(model: Likelihood, profiler: Profiler, values: Floats, what: str) -> None:
    poi = model.free_poi()
    name = model.par_names[poi]
    for bound in profiler.box[poi][np.isin(profiler.box[poi], values)]:
        warnings.warn(
            f"{name!r} meets its bound at {bound:g}, which cuts {what} short; widen it, as in "
            f"bounds={{{name!r}: (-10, 10)}} or --bounds {name}=-10,10",
            FitWarning,
            stacklevel=3,
        )


def members_of(model: Likelihood, groups: Mapping[str, str | Iterable[str]] | None) -> dict[str, Mask]:
    """Each group's parameters, or an error that names a pattern which matches none."""
    parameters = model.binned.parameters
    if groups is None and model.binned.source.groups:
        groups = {
            f"{name} group" if name in _SUMS else name: members
            for name, members in model.binned.source.groups
        }
    if groups is None:
        others = {
            name: kind
            for name, kind in parameters.kinds.items()
            if parameters.find(name) != [model.poi_index]
        }
        groups = {kind: [name for name in others if others[name] == kind] for kind in others.values()}
    if not isinstance(groups, Mapping):
        raise InputError("groups must be a dict from names to patterns, as in {'jets': ['JES*', 'JER*']}")
    members = {}
    for group, patterns in groups.items():
        if group in _SUMS:
            raise InputError(f"every breakdown has a row {group!r} of its own; give the group another name")
        with errors_in(f"group {group!r}"):
            names = matching("parameter", patterns, dict.fromkeys([*parameters.slices, *parameters.names]))
        members[group] = np.zeros(len(parameters.names), bool)
        members[group][[index for name in names for index in parameters.find(name)]] = True
    return members
