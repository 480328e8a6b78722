"""`hvp="differences"`: central differences of a kernel's gradient, at the step that suits it best.

No one step serves a rate of 1e-6, a Julian date and a solver with a tolerance. So it takes a ladder of them,
and extrapolates from the two neighbours that agree most closely.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dualmode.arrays import Namespace, SameTensor, Tensor

_RUNGS = 11
_RATIO = 8.0  # of each step to the next
_LADDER = 0.01 / _RATIO ** np.arange(_RUNGS)
_NO_AGREEMENT = 0.5

STEPS = np.concatenate([_LADDER, -_LADDER])
"""In units of `unit_of`."""


def unit_of(primals: Sequence[Tensor], tangents: Mapping[int, Tensor], xp: Namespace) -> Tensor:
    """The multiple of the tangents that moves no element by more than its own size, or than 1."""
    shares = [(xp.abs(t) / xp.maximum(xp.abs(primals[i]), 1)).max(initial=0) for i, t in tangents.items()]
    largest = xp.max(xp.stack(shares))
    return 1 / xp.where(largest == 0, 1, largest)


def best_slope(gradients: Mapping[int, SameTensor], unit: Tensor, xp: Namespace) -> dict[int, SameTensor]:
    """The derivative of each primal's gradient, at the step where the differences agree best.

    `gradients` are stacked over `STEPS`, and are NaN where the kernel had no answer.
    """
    slopes, rounding = {}, {}
    for i, stacked in gradients.items():
        ahead, behind = xp.split(stacked.reshape(len(STEPS), -1), 2)  # type: ignore[attr-defined]
        spans = (2 * unit * _LADDER)[:, None]
        slopes[i] = (ahead - behind) / spans
        rounding[i] = xp.finfo(stacked.dtype).eps * xp.abs(ahead) / spans
    joined, noise = (xp.concatenate(list(parts.values()), axis=1) for parts in (slopes, rounding))
    errors = (xp.abs(joined[1:] - joined[:-1]) + noise[1:]).max(1, initial=0)
    sizes = xp.abs(joined[1:]).max(1, initial=0)
    # Among steps that all disagree, as rounding makes them where the curvature is 0, the longest is best.
    shares = xp.where(errors < _NO_AGREEMENT * sizes, errors / xp.where(sizes > 0, sizes, 1), _NO_AGREEMENT)
    rung = xp.argmin(xp.where(xp.isfinite(errors), shares, np.inf))
    best = {}
    for i, slope in slopes.items():
        # Richardson's extrapolation: the error of a central difference goes as the step squared.
        extrapolated = (_RATIO**2 * slope[rung + 1] - slope[rung]) / (_RATIO**2 - 1)
        best[i] = extrapolated.reshape(gradients[i].shape[1:]).astype(gradients[i].dtype)
    return best


def differenced(
    gradient: Callable[[Sequence[np.ndarray]], Mapping[int, np.ndarray]],
    primals: Sequence[np.ndarray],
    tangents: Mapping[int, np.ndarray],
) -> dict[int, np.ndarray]:
    """The derivative of a NumPy gradient along the tangents.

    The gradient must have an answer at the primals, but may fail further off.
    """
    here = gradient(primals)
    unit = unit_of(primals, tangents, np)

    def at(step: float) -> Mapping[int, np.ndarray]:
        moved = [
            np.array(x + step * unit * tangents[i] if i in tangents else x, x.dtype)
            for i, x in enumerate(primals)
        ]
        try:
            return gradient(moved)
        except Exception:
            return {i: np.full_like(x, np.nan) for i, x in here.items()}

    with np.errstate(all="ignore"):
        rows = [at(step) for step in STEPS]
        return best_slope({i: np.stack([row[i] for row in rows]) for i in here}, unit, np)
