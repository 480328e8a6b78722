"""A chart: the map from a sampler's coordinates u to a model's x. It whitens, bounds and fills in.

`csrc/kernels/chart/` does all three in one call, because next to a likelihood of a few microseconds a
framework's own transforms and matrix products would be most of the cost.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from dualmode.contract import Kernel, Rule, Term, evaluate
from dualmode.density.bounds import FAR, SoftBounds


@dataclass(frozen=True, eq=False)
class Chart:
    """x is `base`, with x[index] = bounds.constrain(factor u)."""

    bounds: SoftBounds
    index: np.ndarray
    base: np.ndarray
    factor: np.ndarray | None = None
    """Lower triangular; None for the identity."""

    @classmethod
    def unbounded(cls, origin: np.ndarray) -> "Chart":
        ones = np.ones(len(origin))
        return cls(SoftBounds(-FAR * ones, FAR * ones, ones, origin, ones), np.arange(len(origin)), 0 * ones)

    @property
    def size(self) -> int:
        return len(self.index)

    def mix(self, u: np.ndarray) -> np.ndarray:
        return u if self.factor is None else u @ self.factor.T

    def constrain(self, u: np.ndarray) -> np.ndarray:
        return self.apply(u)[0]

    def apply(self, u: np.ndarray) -> list[np.ndarray]:
        """x, the log Jacobian up to a constant, and what `pull` needs. Leading axes are a batch."""
        return evaluate(Term(KERNEL, Rule.value, (0, 1, 2), self._primals(u)), u.ndim - 1)

    def _primals(self, u: np.ndarray) -> tuple[np.ndarray, ...]:
        return np.asarray(u, float), *(x[(None,) * (u.ndim - 1)] for x in self._operands)

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return self.unmix(self.bounds.unconstrain(x[..., self.index]))

    def pull(self, u: np.ndarray, saved: np.ndarray, gradient: Any) -> np.ndarray:
        """A log density's gradient by x, as one by u that includes the Jacobian's."""
        cotangents = {0: np.asarray(gradient, float), 1: np.ones(u.shape[:-1])}
        return evaluate(Term(KERNEL, Rule.vjp, (0,), self._primals(u), (saved,), cotangents), u.ndim - 1)[0]

    def unmix(self, mixed: np.ndarray) -> np.ndarray:
        return mixed if self.factor is None else linalg.solve_triangular(self.factor, mixed.T, lower=True).T

    def from_other(self, other: "Chart", u: np.ndarray) -> np.ndarray:
        """The same points, from a chart with the same corners. Unlike x, this keeps its digits at a bound."""
        z = other.bounds.origin + other.bounds.scale * other.mix(u)
        return self.unmix((z - self.bounds.origin) / self.bounds.scale)

    def whitened(self, mean: np.ndarray, covariance: np.ndarray) -> "Chart":
        """The chart in which a normal distribution over this one's u is standard."""
        root = linalg.cholesky(covariance, lower=True)
        root = root if self.factor is None else self.factor @ root
        lengths, bounds = np.linalg.norm(root, axis=1), self.bounds
        bounds = bounds._replace(
            origin=bounds.origin + bounds.scale * self.mix(mean), scale=bounds.scale * lengths
        )
        return replace(self, bounds=bounds, factor=root / lengths[:, None])

    def operands(self) -> list[np.ndarray]:
        """What `apply_chart` takes after u."""
        return list(self._operands)

    @functools.cached_property
    def _operands(self) -> list[np.ndarray]:
        n = 0 if self.factor is None else -(-self.size // 4)
        square = np.zeros((0, 0)) if self.factor is None else np.pad(self.factor, (0, -self.size % 4))
        tiles = square.reshape(n, 4, n, 4).swapaxes(1, 2)[np.tril_indices(n)]
        return [np.array(self.bounds, float), tiles, self.index.astype(np.int32), self.base]


def apply_chart(u: Any, operands: Sequence[Any]) -> list[Any]:
    """x, and the log Jacobian up to a constant, in JAX or PyTensor."""
    return KERNEL(u, *operands)


def reference(options: Sequence[int], u: Any, frame: Any, factor: Any, index: Any, base: Any) -> list[Any]:
    import jax.numpy as jnp

    bounds = SoftBounds(*frame)
    n, mixed = -(-u.size // 4), u
    if factor.size:
        square = jnp.zeros((n, n, 4, 4), factor.dtype).at[np.tril_indices(n)].set(factor)
        mixed = square.swapaxes(1, 2).reshape(4 * n, 4 * n)[: u.size, : u.size] @ u
    free, log_slopes = bounds.constrain(mixed, jnp)
    constant = jnp.log(bounds.scale * -jnp.expm1((bounds.lower - bounds.upper) / bounds.corner))
    unused_residual = jnp.zeros(2 * u.size, u.dtype)
    return [
        base.at[index].set(free).astype(u.dtype),
        (log_slopes - constant).sum().astype(u.dtype),
        unused_residual,
    ]


KERNEL = Kernel("chart", reference=reference)
