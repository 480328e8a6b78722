"""A problem's draws as plain arrays.

The commands summarise these. ArviZ's container is made only for a file, a plot or a caller in Python, since
importing xarray takes as long as a short run.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dualmode.arrays import Floats, Mask
from dualmode.sampling.convergence import Convergence, convergence
from dualmode.sampling.diagnostics import Evidence, concerns
from dualmode.sampling.settings import Settings

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior


class Summary(NamedTuple):
    """One parameter's posterior in a few numbers. What too few draws or chains can't give is NaN."""

    mean: float
    sd: float
    lower: float
    upper: float
    """With `lower`, the central 95% interval."""
    ess_bulk: float
    r_hat: float


class Sampled(NamedTuple):
    """A finished run. The leading axes of its arrays are (chain, draw)."""

    names: Sequence[str]
    """Of the parameters that were free."""
    draws: Floats
    """With a column for each name."""
    convergence: Convergence
    diverging: Mask
    seconds: float
    concerns: list[str]
    """The reasons to distrust it."""
    posterior: Callable[[], "Posterior"]

    @classmethod
    def of(cls, posterior: "Posterior", names: Sequence[str], settings: Settings) -> "Sampled":
        """From any sampler's container. If that records no concerns, its draws are checked now."""
        attributes = posterior["posterior"].attrs
        draws = np.asarray(posterior["posterior"]["pars"].sel(parameter=list(names)))
        diverging = np.asarray(posterior["sample_stats"]["diverging"], bool)
        mixing = convergence(draws)
        if (recorded := attributes.get("concerns")) is not None:
            found = recorded.splitlines()
        else:
            exhausted, accept = np.zeros_like(diverging), settings.first_target_accept
            found = concerns(Evidence(names, draws, diverging, exhausted, settings, accept, mixing=mixing))
        seconds = float(attributes.get("seconds", np.nan))
        return cls(names, draws, mixing, diverging, seconds, found, lambda: posterior)

    def draws_of(self, name: str) -> Floats:
        return self.draws[..., self.names.index(name)]

    def summaries(self, names: Sequence[str] | None = None) -> dict[str, Summary]:
        """The summary of each of these parameters, and by default of all."""
        chosen = slice(None) if names is None else list(map(self.names.index, names))
        pooled = self.draws.reshape(-1, len(self.names))[:, chosen]
        r_hat, ess = (values[chosen] for values in self.convergence)
        sd = pooled.std(0, ddof=1) if len(pooled) > 1 else np.full(len(ess), np.nan)
        columns = pooled.mean(0), sd, *np.quantile(pooled, [0.025, 0.975], axis=0), ess, r_hat
        rows = zip(self.names if names is None else names, *columns, strict=True)
        return {name: Summary(*map(float, row)) for name, *row in rows}
