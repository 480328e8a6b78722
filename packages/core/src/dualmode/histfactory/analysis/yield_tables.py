"""`yield_table`: each sample's yields with their errors, before or after a fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dualmode.arrays import Floats
from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.likelihood import Likelihood, require_workspace
from dualmode.optimize.result import Fit
from dualmode.tables import Tabular, frame

if TYPE_CHECKING:
    import pandas as pd

_MOST_SLOPES = 4_000_000  # at a time


@dataclass(frozen=True, eq=False, repr=False)
class YieldTable(Tabular):
    """Yields in each region, which is a channel or a bin. `table["SR", "ttbar"]` is one with its error."""

    regions: list[str]
    samples: list[str]
    yields: Floats
    """(regions, samples)"""
    errors: Floats
    total: Floats
    """(regions,)"""
    total_errors: Floats
    observed: Floats
    """NaN if the model has no observations."""
    is_postfit: bool

    def __getitem__(self, place: str | tuple[str, str]) -> tuple[float, float]:
        """The yield and the error of a sample in a region; or, for a region alone, those of its total."""
        region, sample = place if isinstance(place, tuple) else (place, None)
        if region not in self.regions:
            raise unknown_name("region", region, self.regions)
        row = self.regions.index(region)
        if sample is None:
            return float(self.total[row]), float(self.total_errors[row])
        if sample not in self.samples:
            raise unknown_name("sample", sample, self.samples)
        column = self.samples.index(sample)
        return float(self.yields[row, column]), float(self.errors[row, column])

    def to_frame(self) -> "pd.DataFrame":
        """Returns a data frame with, for each region, a row for each sample, their total and the data."""
        columns = {
            "yield": np.column_stack([self.yields, self.total, self.observed]),
            "error": np.column_stack([self.errors, self.total_errors, np.full(len(self.regions), np.nan)]),
        }
        return frame(columns, {"region": self.regions, "sample": [*self.samples, "(total)", "(observed)"]})

    def __repr__(self) -> str:
        stage = "post-fit" if self.is_postfit else "pre-fit"
        return f"YieldTable({stage}; {len(self.regions)} regions, {len(self.samples)} samples)"


def yield_table(model: Likelihood, fit: Fit | None = None, *, by_bin: bool = False) -> YieldTable:
    """Tabulates each sample's yield and its error in each channel, or with `by_bin` in each bin.

    They are those at a `fit`, or else at `model.nominal` with the constraints' widths.

    Errors are propagated linearly, with the fit's correlations. They are infinite where a yield depends on a
    parameter that the fit left open. The fit may be of the same model `without` some channels.

    >>> import dualmode as dm
    >>> model = dm.histfactory.load(dm.histfactory.example())
    >>> before, after = yield_table(model), yield_table(model, dm.fit(model))
    >>> bool((after.total_errors < before.total_errors).any())
    True
    """
    require_workspace(model, "yield_table")
    if fit is None:
        pars, covariance = model.nominal, None
        errors = model.binned.parameters.constraint_widths()
        errors[model.held] = 0
    else:
        _require_fit_of(model, fit)
        pars, errors, covariance = (np.asarray(x, float) for x in (fit.pars, fit.errors, fit.covariance))

    firsts = np.arange(model.n_bins) if by_bin else [bins.start for bins in model.channel_slices.values()]
    samples = model.binned.sample_names

    def as_cells(rates: Floats) -> Floats:
        """From (..., samples × bins) to (..., regions, samples + 1), with the total last."""
        regions = np.add.reduceat(rates.reshape(*rates.shape[:-1], len(samples), -1), firsts, axis=-1)
        return np.concatenate([regions, regions.sum(-2, keepdims=True)], axis=-2).swapaxes(-1, -2)

    # With J for the slopes by the parameters, a variance is the sum over i of (J eᵢ) (J C eᵢ).
    cells = as_cells(np.concatenate(list(model.numpy_yields_by_sample(pars).values())))
    variances = np.zeros(cells.shape)
    moving = np.flatnonzero(errors)
    at_once = max(1, _MOST_SLOPES // (len(samples) * model.n_bins))
    for first in range(0, len(moving), at_once):
        indices = moving[first : first + at_once]
        axes = (indices[:, None] == np.arange(len(pars))).astype(float)
        columns = axes * errors**2 if covariance is None else covariance[indices]
        own = as_cells(model.numpy_slopes(pars, axes, by_sample=True))
        correlated = as_cells(model.numpy_slopes(pars, columns, by_sample=True))
        variances += (own * correlated).sum(0)
        variances[own[np.isinf(errors[indices])].any(0)] = np.inf
    spread = np.sqrt(np.maximum(variances, 0))

    counts = np.full(model.n_bins, np.nan) if model.data is None else np.asarray(model.counts)
    return YieldTable(
        regions=model.bin_names if by_bin else list(model.channel_slices),
        samples=list(samples),
        yields=cells[:, :-1],
        errors=spread[:, :-1],
        total=cells[:, -1],
        total_errors=spread[:, -1],
        observed=np.add.reduceat(counts, firsts),
        is_postfit=fit is not None,
    )


def _require_fit_of(model: Likelihood, fit: object) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be what dualmode.fit returns, not {type(fit).__name__}")
    if np.ndim(fit.converged) or list(fit.names) != model.par_names:
        raise InputError("the fit must be a single one, of this model's parameters")
    if not fit.converged:
        raise InputError("the fit did not converge, so there are no post-fit yields")
