"""A workspace's default posterior, as a density over unconstrained vectors."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dualmode import histfactory
from dualmode.bounds import SoftBounds
from dualmode.errors import InputError
from dualmode.inference.settings import Settings


@dataclass(frozen=True)
class Target:
    """It is `model.logpdf` and the transform's Jacobian: flat priors within the bounds."""

    model: histfactory.Model
    parts: histfactory.Partition
    bounds: SoftBounds

    @property
    def names(self) -> list[str]:
        """The parameters that are sampled."""
        return [self.model.spec.parameters.names[index] for index in self.parts.default]

    @property
    def init(self) -> np.ndarray:
        """The workspace's starting point, moved off any bound."""
        return np.zeros(len(self.parts.default))

    def logdensity(self, u: Any) -> jax.Array:
        free, log_slopes = self.bounds.constrain(u, jnp)
        return self.model.logpdf(self._with_fixed(free, jnp)) + log_slopes.sum(-1)

    def constrain(self, u: Any) -> Any:
        """All parameters, the fixed ones included, in the model's order."""
        xp = jnp if isinstance(u, jax.Array) else np
        return self._with_fixed(self.bounds.constrain(u, xp)[0], xp)

    def unconstrain(self, pars: Any) -> Any:
        return self.bounds.unconstrain(
            pars[..., self.parts.default], jnp if isinstance(pars, jax.Array) else np
        )

    def starts(self, settings: Settings) -> np.ndarray:
        """One point per chain, scattered about `init` as far as the likelihood stays positive."""
        starts = np.random.default_rng(settings.seed).uniform(-1, 1, (settings.chains, len(self.init)))
        for _ in range(60):
            rates = self.model.start_yields(self.constrain(starts))
            impossible = ~((rates > 0) | ((rates == 0) & (np.asarray(self.model.counts) == 0))).all(-1)
            if not impossible.any():
                break
            starts[impossible] /= 2
        return starts

    def _with_fixed(self, free: Any, xp: Any) -> Any:
        if not len(self.parts.fixed):
            return free
        fixed = xp.broadcast_to(self.model.init[self.parts.fixed], (*free.shape[:-1], len(self.parts.fixed)))
        return xp.concatenate([free, fixed], axis=-1)[..., self.parts.order]


def workspace_target(model: histfactory.Model) -> Target:
    """Raises an error that names the place if the starting point is impossible."""
    parts = histfactory.partition(model)
    if not len(parts.default):
        raise InputError(
            "every parameter is fixed, so there is nothing to sample; free one in the measurement"
        )
    model.check_bounds()
    target = Target(model, parts, histfactory.default_bounds(model, parts.default))
    model.check_rates(target.constrain(target.init))
    return target
