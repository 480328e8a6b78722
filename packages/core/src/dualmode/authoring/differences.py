"""Finite differences that know their own rounding error, and how far a claimed derivative is from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

Point: TypeAlias = Sequence[np.ndarray]
"""All of a kernel's primals."""
Parts: TypeAlias = Mapping[int, np.ndarray]
"""Some of a kernel's outputs, tangents or cotangents, by index."""

_STEPS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)


class Sum(NamedTuple):
    """The real part of a sum, with the size that its rounding goes by: the norm of its terms."""

    total: float
    size: float


def dot(left: Parts, right: Parts) -> Sum:
    """Re Σ left · right, over the parts that `right` has."""
    products = np.concatenate([np.ravel(left[i].astype(complex) * right[i]) for i in right])
    return Sum(products.sum().real, float(np.linalg.norm(products)))


def largest(x: np.ndarray) -> float:
    """The largest magnitude, which is 0 for an empty array."""
    return np.abs(x).max(initial=0)


def is_finite(parts: Parts) -> bool:
    return all(np.isfinite(x).all() for x in parts.values())


class Gap(NamedTuple):
    """How far a claim is from an estimate, and the size to judge that by."""

    distance: float
    size: float


class Estimate(NamedTuple):
    """A derivative from differences at one step size."""

    derivative: Parts
    rounding: float
    """How far rounding alone could have moved it."""

    def gaps(self, claimed: Parts | Sum) -> list[Gap]:
        """For a claim about each part of the derivative, or about the sum of them all."""
        if isinstance(claimed, Sum):
            own = dot({i: np.ones(()) for i in self.derivative}, self.derivative)
            return [Gap(abs(own.total - claimed.total), max(own.size, claimed.size))]
        return [Gap(largest(claimed[i] - part), largest(part)) for i, part in self.derivative.items()]


def estimates(
    f: Callable[[Point], Parts], point: Point, tangents: Parts, eps: float, rtol: float
) -> Iterator[Estimate]:
    """f's derivative along the tangents, by central differences of fourth order at ever smaller steps."""

    def at(distance: float) -> Parts:
        moved = list(point)
        for i, tangent in tangents.items():
            moved[i] = np.asarray(point[i] + distance * tangent, point[i].dtype)
        return f(moved)

    for step in _STEPS:
        if step <= 1e3 * eps or step * step >= 1e3 * rtol:  # lost in rounding, or too coarse to reach rtol
            continue
        try:
            ahead, behind, far_ahead, far_behind = at(step), at(-step), at(2 * step), at(-2 * step)
        except (jax.errors.JaxRuntimeError, ValueError):  # the step left the function's domain
            continue
        derivative = {
            i: (8 * (ahead[i] - behind[i]) - (far_ahead[i] - far_behind[i])) / (12 * step) for i in ahead
        }
        if is_finite(derivative):
            size = max(float(np.linalg.norm(y.ravel())) for y in ahead.values())
            yield Estimate(derivative, rounding=4 * eps * size / step)
