"""What a maximisation is given and what it finds, whichever code carries it out."""

import enum
from typing import Any, NamedTuple

import numpy as np

from dualmode.arrays import Floats, Indices, Mask, Namespace
from dualmode.density.problem import Problem
from dualmode.optimize.newton import Minimum

OFF_KINK = 1e-30
"""Far enough from a kink to have one side's slope, even in float32."""

_ACROSS_ZERO, _FAR_OFF = 1, 2  # `Suspicion` in csrc/kernels/fit/task.h


class Task(NamedTuple):
    """The fit kernel's first primals; `csrc/kernels/fit/fit.h` describes them."""

    starts: Floats
    """(..., starts, parameters)"""
    box: Floats
    """(..., parameters, 2). A parameter whose bounds are equal is held."""
    spares: Floats
    """(spares, parameters): starts that stand in for one that is impossible."""
    traits: Indices
    """(parameters, 3): each one's block, whether it has a kink at 0, and where another maximum may lie."""

    @classmethod
    def of(cls, problem: Problem, starts: Floats, box: Floats) -> "Task":
        suspicion = np.where(problem.lopsided, _ACROSS_ZERO, np.where(problem.scales, _FAR_OFF, 0))
        traits = np.stack([problem.blocks, problem.kinked, suspicion], axis=1, dtype=np.int32)
        return cls(starts, box, problem.spare_starts, traits)

    @property
    def batch(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.starts.shape[:-2], self.box.shape[:-2])

    @property
    def kinked(self) -> Mask:
        return self.traits[:, 1] != 0

    def smooth_box(self, xp: Namespace) -> tuple[Floats, Floats]:
        """The lower and upper bounds, with a kinked parameter's lower bound of 0 moved just inside.

        At 0 itself, a kinked density would give the slope of the side that is out of bounds.
        """
        lower, upper = self.box.T
        return xp.where(self.kinked & (lower == 0) & (upper > 0), OFF_KINK, lower), upper


class Detail(enum.IntEnum):
    """How many of a `Maximum`'s fields are wanted."""

    HEIGHT = 3
    ERRORS = 4
    COVARIANCE = 5


class Maximum(NamedTuple):
    """The fit kernel's results. Those that were not asked for are None."""

    pars: Floats
    logpdf: Floats
    converged: Mask
    errors: Any = None
    covariance: Any = None
    give: Any = None
    """The state of the walls, at which the relaxed density has the same maximum."""

    @classmethod
    def at(cls, found: Minimum, xp: Namespace) -> "Maximum":
        covariance = xp.where(found.converged, found.covariance, xp.nan)
        errors = xp.where(found.flat & found.converged, xp.inf, xp.sqrt(xp.diag(covariance)))
        return cls(xp.array(found.point.x), -found.point.cost, found.converged, errors, covariance)
