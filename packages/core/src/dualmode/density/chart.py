"""A chart: the map from a sampler's coordinates u to a model's x. It whitens, warps, bounds and fills in.

`csrc/kernels/chart/` does all that in one call, because next to a likelihood of a few microseconds a
framework's own transforms and matrix products would be most of the cost.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dualmode.arrays import Floats, Indices, Tensor
from dualmode.contract import Kernel, Rule, Term, evaluate, frontend_for
from dualmode.density.bounds import SoftBounds
from dualmode.density.low_rank import LowRank
from dualmode.density.problem import Problem
from dualmode.density.warp import Warp
from dualmode.errors import InputError

_TILE = 4


class Image(NamedTuple):
    """What a chart makes of u."""

    x: Floats
    log_jacobian: Floats
    """Up to a constant."""
    residual: Floats
    """What the chart's derivatives need at this point."""


class ChartOperands(NamedTuple):
    """A chart as its kernel takes it. `csrc/kernels/chart/chart.h` describes each."""

    frame: Floats
    factor: Floats
    places: Indices
    base: Floats


@dataclass(frozen=True, eq=False)
class Chart:
    """The map from a sampler's coordinates u to a model's parameters x.

    x is `base`, with x[index] = bounds.constrain(warp(centre + factor u)). So u has an entry for each free
    parameter, and x has one for every parameter. Leading axes of either are a batch.
    """

    bounds: SoftBounds
    index: Indices
    base: Floats
    factor: Floats | LowRank | None = None
    """An array is lower triangular. None stands for the identity."""
    warp: Warp | None = None
    centre: Floats | float = 0.0
    """Without a warp it is 0, since the bounds' own origin can take its place."""

    @classmethod
    def of(cls, problem: Problem) -> "Chart":
        """The chart with u = 0 at the problem's start, or just inside its bounds, in units of its widths."""
        free = np.flatnonzero(~problem.held)
        if not len(free):
            raise InputError("every parameter is fixed, so there is nothing to sample; free one")
        bounds = SoftBounds.around(problem.init[free], problem.bounds[free], problem.widths[free])
        return cls(bounds, free, problem.init)

    @property
    def size(self) -> int:
        """The length of u, which is the number of free parameters."""
        return len(self.index)

    @property
    def is_dense(self) -> bool:
        """Whether it can whiten any normal distribution."""
        return isinstance(self.factor, np.ndarray)

    def apply(self, u: Floats) -> Image:
        """Maps u to x, with the log Jacobian and what `pull` needs."""
        term = Term(KERNEL, Rule.value, (0, 1, 2), self._primals(u))
        return Image(*evaluate(term, batch_rank=u.ndim - 1))

    def constrain(self, u: Floats) -> Floats:
        """The parameters x at the coordinates u."""
        return self.apply(u).x

    def unconstrain(self, x: Floats) -> Floats:
        """The coordinates u of the parameters x."""
        return self._inward(self.bounds.unconstrain(x[..., self.index]))

    def pull(self, u: Floats, image: Image, gradient: Floats) -> Floats:
        """A log density's gradient by x, as one by u that includes the Jacobian's."""
        cotangents = {0: gradient, 1: np.ones(u.shape[:-1])}
        term = Term(KERNEL, Rule.vjp, (0,), self._primals(u), (image.residual,), cotangents)
        [pulled] = evaluate(term, u.ndim - 1)
        return pulled

    def slopes(self, u: Floats) -> Floats:
        """dx/du of each free parameter, in a chart that doesn't mix them."""
        assert self.factor is None
        image = self.apply(u)
        along = {0: np.ones(self.size)}
        [moved] = evaluate(Term(KERNEL, Rule.jvp, (0,), self._primals(u), (image.residual,), tangents=along))
        return moved[self.index]

    def bends(self, u: Floats, gradient: Floats) -> Floats:
        """What a chart that doesn't mix the parameters adds to the diagonal of a log density's Hessian."""
        assert self.factor is None
        cotangents = {0: gradient, 1: np.ones(())}  # of x, and of the log Jacobian
        along = {0: np.ones(self.size)}
        [diagonal] = evaluate(Term(KERNEL, Rule.hvp, (0,), self._primals(u), (), cotangents, along))
        return diagonal

    def mix(self, u: Floats) -> Floats:
        """`factor` times u."""
        if isinstance(self.factor, LowRank):
            return self.factor.apply(u)
        return u if self.factor is None else u @ self.factor.T

    def unmix(self, mixed: Floats) -> Floats:
        """The u that `mix` takes to this."""
        if isinstance(self.factor, LowRank):
            return self.factor.inverse.apply(mixed)
        return mixed if self.factor is None else linalg.solve_triangular(self.factor, mixed.T, lower=True).T

    def _outward(self, u: Floats) -> Floats:
        """What the bounds take."""
        return self.mix(u) if self.warp is None else self.warp.apply(self.centre + self.mix(u))

    def _inward(self, w: Floats) -> Floats:
        """The inverse of `_outward`."""
        return self.unmix(w if self.warp is None else self.warp.undo(w) - self.centre)

    def from_other(self, other: "Chart", u: Floats) -> Floats:
        """This chart's coordinates for the points u of another, which must have the same corners.

        Unlike a way through x, this keeps its digits at a bound.
        """
        z = other.bounds.origin + other.bounds.scale * other._outward(u)
        return self._inward((z - self.bounds.origin) / self.bounds.scale)

    def centred(self, u: Floats) -> "Chart":
        """The same chart, with its origin at this point."""
        if self.warp is not None:
            return replace(self, centre=self.centre + self.mix(u))
        origin = self.bounds.origin + self.bounds.scale * self.mix(u)
        return replace(self, bounds=self.bounds._replace(origin=origin))

    def whitened(self, mean: Floats, covariance: Floats) -> "Chart":
        """The chart in which a normal distribution over this one's u is standard."""
        assert not isinstance(self.factor, LowRank)
        root = linalg.cholesky(covariance, lower=True)
        if self.factor is not None:
            root = self.factor @ root
        if self.warp is not None:
            return replace(self.centred(mean), factor=root)
        lengths = np.linalg.norm(root, axis=1)
        bounds = self.centred(mean).bounds._replace(scale=self.bounds.scale * lengths)
        return replace(self, bounds=bounds, factor=root / lengths[:, None])

    def stretched(self, mean: Floats, scale: Floats, factor: LowRank) -> "Chart":
        """The chart whose u is mean + scale × (factor u) in this one, which doesn't mix the parameters."""
        assert self.factor is None
        bounds = self.centred(mean).bounds._replace(scale=self.bounds.scale * scale)
        return replace(self, bounds=bounds, factor=factor)

    def standardised(self, points: Floats) -> "Chart":
        """A chart with no warp, in which what the bounds take of these points has mean 0 and variance 1.

        Near their middle it has this chart's metric.
        """
        assert isinstance(self.factor, np.ndarray)
        w = self._outward(points)
        mean, sd = w.mean(0), w.std(0)
        origin = self.bounds.origin + self.bounds.scale * mean
        slope = 1 if self.warp is None else self.warp.slope(self.warp.undo(mean))
        bounds = self.bounds._replace(origin=origin, scale=self.bounds.scale * sd)
        return Chart(bounds, self.index, self.base, self.factor * (slope / sd)[:, None])

    @functools.cached_property
    def operands(self) -> ChartOperands:
        """What `apply_chart` takes after u."""
        zeros = np.zeros(self.size)
        warp = Warp.of(zeros) if self.warp is None else self.warp
        frame = np.array([*self.bounds, self.centre + zeros, *warp], float)
        return ChartOperands(frame, _packed(self.factor), self.index.astype(np.int32), self.base)

    def _primals(self, u: Floats) -> tuple[Tensor, ...]:
        shared = (np.newaxis,) * (u.ndim - 1)
        return np.asarray(u, float), *(operand[shared] for operand in self.operands)


def _packed(factor: Floats | LowRank | None) -> Floats:
    """The factor as the kernel takes it: a row for each direction, or the lower triangle in square tiles."""
    if factor is None:
        return np.zeros((0, _TILE, _TILE))
    if isinstance(factor, LowRank):
        padded = np.pad(factor.directions, [(0, 0), (0, -factor.directions.shape[1] % _TILE)])
        return np.column_stack([padded, factor.stretches])
    square = np.pad(factor, (0, -len(factor) % _TILE))
    count = len(square) // _TILE
    return square.reshape(count, _TILE, count, _TILE).swapaxes(1, 2)[np.tril_indices(count)]


def apply_chart(u: Tensor, operands: Sequence[Tensor]) -> list[Tensor]:
    """Applies a chart in JAX or PyTensor, and returns x and the log Jacobian, up to a constant.

    u is one vector, and `operands` are a `Chart`'s.
    """
    return KERNEL(u, *operands)


def reference(
    options: Sequence[int], u: Tensor, frame: Floats, factor: Floats, places: Indices, base: Floats
) -> list[Tensor]:
    """The chart's kernel in plain `jax.numpy`."""
    *of_bounds, centre, cosh, sinh = frame
    jnp = frontend_for().xp
    bounds = SoftBounds(*of_bounds)
    warp = Warp(cosh, sinh)
    [size] = u.shape
    mixed = u
    if factor.ndim == 2:  # as `_packed` gives a `LowRank`
        mixed = LowRank(factor[:, :size], factor[:, -1]).apply(u)
    elif factor.size:
        count = math.ceil(size / _TILE)
        square = jnp.zeros((count, count, _TILE, _TILE), factor.dtype).at[np.tril_indices(count)].set(factor)
        mixed = square.swapaxes(1, 2).reshape(_TILE * count, _TILE * count)[:size, :size] @ u
    free, log_slopes = bounds.constrain(warp.apply(centre + mixed, jnp), jnp)
    x = jnp.asarray(base).at[places].set(free)
    log_jacobian = (log_slopes - bounds.log_steepest(jnp) + jnp.log(warp.slope(centre + mixed, jnp))).sum()
    unused_residual = jnp.zeros(2 * size, u.dtype)
    return [x.astype(u.dtype), log_jacobian.astype(u.dtype), unused_residual]


KERNEL = Kernel("chart", reference=reference)
