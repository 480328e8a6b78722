"""`fit`: the maximum of a problem's log density, with its errors."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Floats, Mask
from dualmode.contract import is_traced
from dualmode.density.problem import ByName, MakesProblem, Problem, as_problem
from dualmode.errors import FitWarning, InputError
from dualmode.optimize.maxima import maximise, namespace_for
from dualmode.optimize.result import Fit
from dualmode.optimize.task import Detail
from dualmode.tables import some_of

_MOST_COVARIANCES = 1_000_000  # entries; more are computed only if they are read


class Search(NamedTuple):
    """Where a fit starts, and where it may go."""

    start: Floats
    bounds: Floats
    held: Mask

    @classmethod
    def of(
        cls,
        problem: Problem,
        init: ByName | None = None,
        bounds: ByName | None = None,
        fixed: Mapping[str, ArrayLike | None] | None = None,
    ) -> "Search":
        """The problem's own, as the arguments of `fit` change it."""
        start = problem.with_init(init)
        limits = problem.with_bounds(bounds)
        held = problem.fixed
        if init is None and bounds is not None and not is_traced((start, limits)):
            start = np.where(held, start, np.clip(start, *limits.T))
        fixed = {} if fixed is None else fixed
        if not isinstance(fixed, Mapping) or any(isinstance(value, bool) for value in fixed.values()):
            raise InputError(
                "fixed must be a dict from names to the values to hold them at, as in {'mu': 0.0}"
            )
        for name, value in fixed.items():
            held[problem.find(name)] = value is not None
        values = {name: value for name, value in fixed.items() if value is not None}
        return cls(problem.with_init(values, "fixed", start), limits, held)

    @property
    def box(self) -> Floats:
        """The bounds, closed around each held parameter."""
        if not self.held.any():
            return self.bounds
        return namespace_for(self).where(self.held[:, None], self.start[..., None], self.bounds)


def fit(
    model: Problem | MakesProblem,
    *,
    data: ArrayLike | None = None,
    init: ByName | None = None,
    bounds: ByName | None = None,
    fixed: Mapping[str, ArrayLike | None] | None = None,
) -> Fit:
    """Maximises the log density of a workspace or a `Problem`, by Newton's method on the exact Hessian.

    `init` and `bounds` are whole arrays, or dicts that change some parameters by name. `fixed` holds
    parameters at the given values, besides those that a workspace fixes; a value of None frees one.
    Leading axes of `init` and of a workspace's `data` are a batch of fits, which share the cores.

    It works under `jit`, `vmap` and `shard_map`, and `pars` and `logpdf` have derivatives in both modes.
    Outside those, a `FitWarning` tells of a fit that failed, and names what the data leave open.

    >>> import jax
    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> scan = jax.vmap(lambda mu: fit(model, fixed={"mu": mu}))(np.linspace(0, 2, 5))
    >>> bool(scan.converged.all()), int(scan.logpdf.argmax())
    (True, 2)
    """
    import jax

    from dualmode.primitives.precision import warn_unless_float64

    problem = as_problem(model, data)
    warn_unless_float64("the fit")
    search = Search.of(problem, init, bounds, fixed)
    found = fit_problem(problem, search, jax.device_put)
    if not is_traced(found.pars):
        for caveat in caveats(problem, found, search):
            warnings.warn(caveat, FitWarning, stacklevel=2)
    return found


def fit_problem(
    problem: Problem, search: Search | None = None, convert: Callable[[Any], Any] = lambda x: x
) -> Fit:
    """`fit` without its warnings, and without JAX unless the problem needs it. `convert` takes each array."""
    search = Search.of(problem) if search is None else search
    density, box = problem.density(), search.box
    is_known = not is_traced((density.operands, search))
    leading = search.start.shape[:-1], *(density.operands[i].shape[:-1] for i in density.vectors)
    batch = np.broadcast_shapes(*leading)
    if is_known and not batch:
        problem.check_bounds(*search)

    is_large = is_known and np.prod(batch) * problem.size**2 > _MOST_COVARIANCES
    detail = Detail.ERRORS if is_large else Detail.COVARIANCE
    found = maximise(problem, search.start[..., None, :], box, detail)
    if not (is_traced(found) or batch or np.isfinite(found.logpdf)):
        problem.check_point(search.start, box[:, 0] == box[:, 1])  # says why no start could be found

    def covariance() -> Floats:
        if found.covariance is not None:
            return convert(found.covariance)
        again = maximise(problem, found.pars[..., None, :], box, Detail.COVARIANCE)
        return convert(np.where(np.asarray(found.converged)[..., None, None], again.covariance, np.nan))

    pars, logpdf, converged, errors = map(convert, found[: Detail.ERRORS])
    return Fit(pars, errors, covariance if is_large else covariance(), logpdf, converged, problem.names)


def caveats(problem: Problem, found: Fit, search: Search | None = None) -> list[str]:
    """What its user should be told of a fit, or of a batch."""
    notes = []
    failures = int(np.sum(~np.asarray(found.converged)))
    if failures:
        which = f"{failures} of {found.converged.size} fits" if found.converged.ndim else "the fit"
        notes.append(f"{which} did not converge; check the data, or try another start or closer bounds")
    if names := found.open:
        how = "it, so its error is" if len(names) == 1 else "them, alone or together, so their errors are"
        notes.append(
            f"the data leave {some_of([repr(name) for name in names])} open: the likelihood is flat along "
            f"{how} infinite; fix or constrain what they can't measure"
        )
    if failures or found.converged.ndim:  # the rest concerns a single fit that has converged
        return notes
    if wall := problem.wall_at(np.asarray(found.pars, float)):
        notes.append(f"the maximum lies {wall}, and the errors are those with that held")
    search = search or Search.of(problem)
    return notes + poi_on_bound(problem, found.pars, search.box)


def poi_on_bound(problem: Problem, pars: Floats, box: Floats) -> list[str]:
    """A caveat, if the POI ends on a bound. One of 0 is meant to hold, and others are mostly defaults."""
    poi = problem.poi_index
    if poi is None or box[poi, 0] == box[poi, 1] or pars[poi] == 0 or pars[poi] not in box[poi]:
        return []
    name = problem.names[poi]
    return [
        f"{name!r} ends on its bound at {pars[poi]:g}, short of the best fit; widen that with bounds= or "
        f"with_bounds in Python, or with --bounds {name}=LOW,HIGH"
    ]
