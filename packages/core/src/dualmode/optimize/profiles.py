"""`interval` and `profile`: what the profile likelihood says of one or two parameters."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike, DTypeLike

from dualmode.arrays import Floats, Mask
from dualmode.contract import is_traced
from dualmode.density.problem import ByName, MakesProblem, Problem, as_problem
from dualmode.errors import FitWarning, InputError, NoLimitError, require_level
from dualmode.optimize.fitting import Search
from dualmode.optimize.profiler import HIGHER, Profiler, find_crossing
from dualmode.tables import Tabular, frame

if TYPE_CHECKING:
    import pandas as pd

ONE_SIGMA = 0.6827
_AS_GOOD_AS_OPEN = 1e12  # times a parameter's error, or its width if it has none


class _Ends(NamedTuple):
    lower: float
    upper: float


class Interval(Tabular, _Ends):
    """A profile-likelihood interval: `lower` and `upper`, which unpack in that order.

    They lie around the `best` value of the parameter `name`, at the confidence `level`. `bounded` says of
    each end whether it is the parameter's bound, and not where the likelihood has fallen.
    """

    name: str = "x"
    best: float = math.nan
    level: float = ONE_SIGMA
    bounded: tuple[bool, bool] = (False, False)

    @classmethod
    def of(cls, ends: list[float], name: str, best: float, level: float, bounds: Floats) -> Self:
        """Makes an interval from its two `ends`, and marks those that equal the parameter's `bounds`."""
        found = cls(*ends)
        found.name, found.best, found.level = name, best, level
        found.bounded = bool(ends[0] == bounds[0]), bool(ends[1] == bounds[1])
        return found

    def to_frame(self) -> "pd.DataFrame":
        """Returns a data frame with one row: the best value, both ends and the level."""
        columns = {"best": self.best, "lower": self.lower, "upper": self.upper, "level": self.level}
        return frame(columns, {"parameter": [self.name]})

    def __repr__(self) -> str:
        lower, upper = (
            f"{end:.4g} (bound)" if is_bound else f"{end:.4g}"
            for end, is_bound in zip(self, self.bounded, strict=True)
        )
        return f"Interval({self.name} = {self.best:.4g} in [{lower}, {upper}] at {100 * self.level:.4g}%)"


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Tabular):
    """A profile likelihood on a grid, with one axis for each name of `values`."""

    values: dict[str, Floats]
    q: Floats
    """-2 log of the likelihood ratio to the best fit. It is infinite where the data are impossible."""
    pars: Floats
    """All parameters at each point, along a further axis."""
    converged: Mask
    best: dict[str, float]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.array(self.q, dtype, copy=copy)

    def to_frame(self) -> "pd.DataFrame":
        """Returns a data frame of `q` and `converged`, with a row for each point of the grid."""
        return frame({"q": self.q, "converged": self.converged}, self.values)

    def __repr__(self) -> str:
        best = ", ".join(f"{name} = {value:.4g}" for name, value in self.best.items())
        return f"Profile({' × '.join(map(str, self.q.shape))} points; best at {best})"


def interval(
    model: Problem | MakesProblem,
    name: str | None = None,
    *,
    level: float = ONE_SIGMA,
    data: ArrayLike | None = None,
    bounds: ByName | None = None,
    fixed: Mapping[str, ArrayLike | None] | None = None,
) -> Interval:
    """Finds the profile-likelihood interval of a parameter, by default the POI, at the confidence `level`.

    This is what Minuit calls MINOS. An interval ends at the parameter's bounds, with a warning unless the
    bound is 0. `data`, `bounds` and `fixed` are as for `fit`.

    >>> from dualmode import histfactory
    >>> lower, upper = interval(histfactory.load(histfactory.example()))
    >>> lower < 1 < upper
    True
    """
    require_level(level)
    problem = as_problem(model, data)
    profiler = start_profiler(problem, bounds, fixed)
    found = interval_of(profiler, _free_index(profiler, name), level)
    for end, is_bound in zip(found, found.bounded, strict=True):
        if is_bound and end != 0:
            cause = "its bound; widen that" if math.isfinite(end) else "as the data leave it open"
            warnings.warn(
                f"the interval of {found.name!r} ends at {end:g}, {cause}", FitWarning, stacklevel=2
            )
    return found


def profile(
    model: Problem | MakesProblem,
    values: Mapping[str, ArrayLike],
    *,
    data: ArrayLike | None = None,
    bounds: ByName | None = None,
    fixed: Mapping[str, ArrayLike | None] | None = None,
) -> Profile:
    """Computes the profile likelihood at some values of one parameter, or on the grid of those of two.

    `values` has a list for each name, and the result's `q` an axis for each. `data`, `bounds` and `fixed` are
    as for `fit`.

    >>> from dualmode import histfactory
    >>> found = profile(histfactory.load(histfactory.example()), {"mu": [0.0, 1.0, 2.0]})
    >>> found.q.shape, int(found.q.argmin())
    ((3,), 1)
    """
    if not isinstance(values, Mapping) or len(values) not in (1, 2):
        raise InputError("give the values of one or two parameters by name, as in {'mu': [0.0, 0.5, 1.0]}")
    axes = {name: _as_axis(name, given) for name, given in values.items()}
    profiler = start_profiler(as_problem(model, data), bounds, fixed)
    indices = [_free_index(profiler, name) for name in axes]
    fits = profiler.on_grid(indices, list(axes.values()))
    has_failed = ~np.asarray(fits.converged) & np.isfinite(fits.logpdf)
    if has_failed.any():
        warnings.warn(
            f"{has_failed.sum()} fits of the profile failed, and give NaN", FitWarning, stacklevel=2
        )
    best = {name: float(profiler.best.pars[index]) for name, index in zip(axes, indices, strict=True)}
    q = np.where(has_failed, np.nan, profiler.q(fits))
    return Profile(axes, q, np.asarray(fits.pars), np.asarray(fits.converged), best)


def start_profiler(
    problem: Problem, bounds: ByName | None = None, fixed: Mapping[str, ArrayLike | None] | None = None
) -> Profiler:
    """A profiler whose free fit has converged, or else an error that says why there is none."""
    search, density = Search.of(problem, None, bounds, fixed), problem.density()
    if is_traced((search, density.operands)) or density.is_batch:
        raise InputError("this takes one data set at a time, outside jit, grad and vmap; loop over them")
    problem.check_bounds(*search)
    profiler = Profiler(problem, search.start[None], search.box)
    if not np.isfinite(profiler.best.logpdf):
        problem.check_point(search.start, search.held)
    if not profiler.best.converged:
        raise NoLimitError("the free fit did not converge; check the data, or try closer bounds")
    return profiler


def interval_of(profiler: Profiler, index: int, level: float) -> Interval:
    """One parameter's interval. It starts again whenever the way to an end leads over a better maximum."""
    sigmas = math.sqrt(2) * scipy.special.erfinv(level)
    while True:
        best = profiler.best
        error = float(profiler.errors()[index])
        step = error if 0 < error < math.inf else float(profiler.problem.widths[index])
        ends = [_end(profiler, index, sigmas, -step), _end(profiler, index, sigmas, step)]
        if profiler.best.logpdf <= best.logpdf + HIGHER:
            name = profiler.problem.names[index]
            return Interval.of(ends, name, float(best.pars[index]), level, profiler.box[index])


def _end(profiler: Profiler, index: int, sigmas: float, step: float) -> float:
    """One end of an interval. `step` is about one standard deviation towards it."""
    centre = float(profiler.best.pars[index])
    lower, upper = profiler.box[index]
    bound = float(upper if step > 0 else lower)

    def excess(steps: float) -> float:
        if not steps:
            return -sigmas
        value = float(np.clip(centre + steps * step, lower, upper))
        fit = profiler.at(index, value)
        if not fit.converged and np.isfinite(fit.logpdf):
            name = profiler.problem.names[index]
            raise NoLimitError(
                f"the fit with {name!r} at {value:g} did not converge, so there is no interval"
            )
        return min(math.sqrt(profiler.q(fit)), 10 * sigmas) - sigmas

    steps = find_crossing(excess, sigmas, min((bound - centre) / step, _AS_GOOD_AS_OPEN))
    return bound if steps is None else centre + steps * step


def _free_index(profiler: Profiler, name: str | None) -> int:
    problem = profiler.problem
    if name is None:
        only = 0 if problem.size == 1 else problem.poi_index
        if only is None:
            raise InputError(f"there is no POI, so name a parameter, such as {problem.names[0]!r}")
        name = problem.names[only]
    if not isinstance(name, str):
        raise InputError(f"give one parameter by its name, such as {problem.names[0]!r}, not {name!r}")
    index, *others = problem.find(name)
    if others:
        raise InputError(f"{name!r} has a parameter for each bin; name one, such as {problem.names[index]!r}")
    if profiler.box[index, 0] == profiler.box[index, 1]:
        raise InputError(f"{name!r} is fixed, so it has no profile; free it with fixed={{{name!r}: None}}")
    return index


def _as_axis(name: str, given: ArrayLike) -> Floats:
    try:
        axis = np.array(given, float, ndmin=1)
    except (TypeError, ValueError):
        axis = np.array([])
    if axis.ndim != 1 or not axis.size or not np.isfinite(axis).all():
        raise InputError(f"the values of {name!r} must be a list of finite numbers")
    return axis
