"""The numbers that say what a posterior is, and whether to trust it."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

GOOD_R_HAT, GOOD_ESS_PER_CHAIN = 1.01, 100


class Summary(NamedTuple):
    mean: float
    sd: float
    lower: float
    upper: float
    """With `lower`, the central 95% interval."""
    ess_bulk: float
    r_hat: float


def summarise(posterior: Any, names: Sequence[str]) -> dict[str, Summary]:
    """Of the named parameters of a workspace. What too few draws or chains can't give is NaN."""
    import arviz
    import xarray as xr

    pars = posterior["posterior"]["pars"].sel(parameter=list(names))
    draws, dataset = pars.values.reshape(-1, len(names)), xr.Dataset({"pars": pars})
    unknown = np.full(len(names), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        enough = pars.sizes["draw"] >= 4
        ess = arviz.ess(dataset, method="bulk")["pars"].values if enough else unknown
        r_hat = arviz.rhat(dataset)["pars"].values if enough and pars.sizes["chain"] > 1 else unknown
        columns = draws.mean(0), draws.std(0, ddof=1), *np.quantile(draws, [0.025, 0.975], axis=0), ess, r_hat
    return {name: Summary(*map(float, row)) for name, *row in zip(names, *columns, strict=True)}


def concerns(summaries: dict[str, Summary], divergences: int, chains: int) -> list[str]:
    """Reasons to distrust a run, each with its remedy."""
    found = []
    if divergences:
        found.append(
            f"{divergences} transition{'s' * (divergences > 1)} diverged, so the posterior may be biased. "
            "Try a higher --target-accept, such as 0.95."
        )
    if stuck := [name for name, summary in summaries.items() if summary.sd == 0]:
        found.append(f"{stuck[0]} never moved. Try a longer --warmup.")
    unmixed = {name: summary.r_hat for name, summary in summaries.items() if summary.r_hat > GOOD_R_HAT}
    if unmixed:
        worst = max(unmixed, key=unmixed.__getitem__)
        found.append(
            f"R-hat is above {GOOD_R_HAT} for {len(unmixed)} of {len(summaries)} parameters, at worst "
            f"{unmixed[worst]:.3f} for {worst}: the chains disagree. Try more --draws and a longer --warmup."
        )
    scarcest = min(summaries, key=lambda name: np.nan_to_num(summaries[name].ess_bulk))
    if np.isnan(ess := summaries[scarcest].ess_bulk):
        found.append("There are too few draws to check the run. Try more --draws.")
    elif ess < GOOD_ESS_PER_CHAIN * chains:
        found.append(f"{scarcest} has only {ess:.0f} effective draws, too few to rely on. Try more --draws.")
    return found
