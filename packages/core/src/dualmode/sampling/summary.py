"""The numbers that say what a posterior is."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dualmode.sampling.convergence import convergence

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior


class Summary(NamedTuple):
    mean: float
    sd: float
    lower: float
    upper: float
    """With `lower`, the central 95% interval."""
    ess_bulk: float
    r_hat: float


def summarise(posterior: "Posterior", names: Sequence[str]) -> dict[str, Summary]:
    """Of the named entries of `pars`. What too few draws or chains can't give is NaN."""
    draws = np.asarray(posterior["posterior"]["pars"].sel(parameter=list(names)))
    pooled, (r_hat, ess) = draws.reshape(-1, len(names)), convergence(draws)
    sd = pooled.std(0, ddof=1) if len(pooled) > 1 else np.full(len(names), np.nan)
    columns = pooled.mean(0), sd, *np.quantile(pooled, [0.025, 0.975], axis=0), ess, r_hat
    return {name: Summary(*map(float, row)) for name, *row in zip(names, *columns, strict=True)}
