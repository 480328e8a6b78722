"""A chart: the map from a sampler's coordinates u to a model's x. It whitens, bounds and fills in.

`csrc/kernels/chart/` does all three in one call, because next to a likelihood of a few microseconds a
framework's own transforms and matrix products would be most of the cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import linalg

from dualmode.bounds import FAR, SoftBounds
from dualmode.contract import Kernel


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
        x = np.tile(self.base, (*u.shape[:-1], 1))
        x[..., self.index] = self.bounds.constrain(self.mix(u))[0]
        return x

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return self.unmix(self.bounds.unconstrain(x[..., self.index]))

    def pull(self, u: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """A log density's gradient by x, as one by u that includes the Jacobian's."""
        slope, _, tilt, _ = self.bounds.derivatives(self.mix(u))
        by_mixed = gradient[..., self.index] * slope + tilt
        return by_mixed if self.factor is None else by_mixed @ self.factor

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
        # The kernel stores the factor in float32. Rounding it here too keeps the map itself exact.
        factor = (root / lengths[:, None]).astype(np.float32).astype(float)
        return replace(self, bounds=bounds, factor=np.where(np.abs(factor) < 1e-30, 0, factor))

    def operands(self) -> list[np.ndarray]:
        """What `apply_chart` takes after u."""
        factor = np.zeros((0, 0)) if self.factor is None else np.pad(self.factor, (0, -self.size % 4))
        return [
            np.array(self.bounds, float),
            factor.astype(np.float32),
            self.index.astype(np.int32),
            self.base,
        ]


def apply_chart(u: Any, operands: Sequence[Any]) -> list[Any]:
    """x, and the log Jacobian up to a constant, in JAX or PyTensor."""
    return _KERNEL(u, *operands)


def reference(options: Sequence[int], u: Any, frame: Any, factor: Any, index: Any, base: Any) -> list[Any]:
    bounds = SoftBounds(*frame)
    free, log_slopes = bounds.constrain(factor[: u.size, : u.size] @ u if factor.size else u, jnp)
    constant = jnp.log(bounds.scale * -jnp.expm1((bounds.lower - bounds.upper) / bounds.corner))
    unused_residual = jnp.zeros(2 * u.size, u.dtype)
    return [
        base.at[index].set(free).astype(u.dtype),
        (log_slopes - constant).sum().astype(u.dtype),
        unused_residual,
    ]


_KERNEL = Kernel("chart", reference=reference)
