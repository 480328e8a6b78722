"""Plots of the parameters' draws."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.plots.figures import new_figure, shortened
from dualmode.sampling.summary import summarise

_ROWS, _MOST_PULLS, _MOST_IMPACTS, _MOST_CORRELATED, _MOST_TRACES, _MOST_CHAINS = 85, 680, 25, 40, 8, 8


class Draws(NamedTuple):
    model: Likelihood
    chains: np.ndarray
    """(chain, draw, parameter)"""
    free: np.ndarray
    poi: int | None

    @classmethod
    def of(cls, model: Likelihood, posterior: Any) -> "Draws":
        chains = posterior["posterior"]["pars"].sel(parameter=model.par_names).values
        free = np.flatnonzero(~model.held)
        return cls(model, chains, free, model.poi_index if model.poi_index in free else None)

    @property
    def flat(self) -> np.ndarray:
        return self.chains.reshape(-1, self.chains.shape[-1])

    def labels(self, indices: Any) -> list[str]:
        names = self.model.par_names
        return [shortened(names[i]) for i in indices]

    def correlations(self, rows: Any, columns: Any) -> np.ndarray:
        """0 for a parameter that never moved."""
        centred = self.flat - self.flat.mean(0)
        unit = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
        return unit[:, rows].T @ unit[:, columns]


def pulls(draws: Draws) -> Figure:
    """Each constrained parameter in units of its constraint, in as many columns as it takes."""
    terms = [c for c in draws.model.constraints if not draws.model.held[c.index]]
    index, centre, width = np.array([(c.index, c.centre, c.width) for c in terms]).reshape(-1, 3).T
    index, title = index.astype(int), "Pulls: posterior mean and standard deviation"
    mean, sd = (draws.flat[:, index].mean(0) - centre) / width, draws.flat[:, index].std(0) / width
    shown = np.sort(np.argsort(-np.hypot(mean, 1 - sd))[:_MOST_PULLS])
    if len(shown) < len(terms):
        title += f", of the {len(shown)} of {len(terms)} parameters that the data move most"
    columns = np.array_split(shown, max(1, math.ceil(len(shown) / _ROWS)))
    figure = new_figure(5.2 * len(columns) + 0.6, 1.2 + 0.145 * len(columns[0]))
    reach = max(2.5, 1.05 * (np.abs(mean) + sd).max(initial=0))
    for axes, rows in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        axes.axvspan(-2, 2, color="#fdf0b0")
        axes.axvspan(-1, 1, color="#b9e2a5")
        axes.errorbar(
            mean[rows], range(len(rows)), xerr=sd[rows], fmt="o", color="k", markersize=3, linewidth=1
        )
        axes.set_yticks(range(len(rows)), draws.labels(index[rows]), fontsize=7.5)
        axes.set(xlim=(-reach, reach), ylim=(len(columns[0]), -1), xlabel="(θ − centre) / width")
    figure.suptitle(title if terms else "No free parameter has a constraint")
    return figure


def impacts(draws: Draws) -> Figure:
    """The POI's shift, by regression, when a parameter moves up by its posterior standard deviation."""
    others = draws.free[draws.free != draws.poi]
    shift = draws.correlations([draws.poi], others)[0] * draws.flat[:, draws.poi].std()
    top = np.argsort(-np.abs(shift))[:_MOST_IMPACTS]
    figure = new_figure(7.5, 1.4 + 0.22 * len(top))
    axes = figure.subplots()
    axes.barh(range(len(top)), shift[top], color="#3b75af", label="θ + 1 sd")
    axes.barh(range(len(top)), -shift[top], color="#a9cbe8", label="θ − 1 sd")
    axes.set_yticks(range(len(top)), draws.labels(others[top]))
    axes.set(ylim=(len(top), -1), xlabel=f"shift of {draws.labels([draws.poi])[0]}")
    axes.set_title(f"The {len(top)} largest impacts of {len(others)}")
    if len(top):
        axes.legend(loc="lower right", frameon=False)
    return figure


def correlations(draws: Draws) -> Figure:
    """Of the POI and the parameters with the strongest correlations."""
    matrix = draws.correlations(draws.free, draws.free)
    strength = np.abs(matrix - np.diag(np.diag(matrix))).max(0) + (draws.free == draws.poi)
    shown = np.sort(np.argsort(-strength)[:_MOST_CORRELATED])
    figure = new_figure(4.6 + 0.19 * len(shown), 3.8 + 0.19 * len(shown))
    axes, labels = figure.subplots(), draws.labels(draws.free[shown])
    figure.colorbar(axes.imshow(matrix[np.ix_(shown, shown)], cmap="RdBu_r", vmin=-1, vmax=1), shrink=0.6)
    axes.set_xticks(range(len(shown)), labels, rotation=90, fontsize=8)
    axes.set_yticks(range(len(shown)), labels, fontsize=8)
    axes.set_title(f"Correlations: the {len(shown)} most correlated of {len(draws.free)} parameters")
    return figure


def poi(draws: Draws, limit: float | None) -> Figure:
    values, [name] = draws.flat[:, draws.poi], draws.labels([draws.poi])
    figure = new_figure(6, 4)
    axes = figure.subplots()
    axes.hist(values, 50, density=True, color="#a9cbe8", label="draws")
    if density := _density(values):
        axes.plot(*density, color="#3b75af", label="smoothed")
    if limit is not None:
        axes.axvline(limit, color="#c5352b", label=f"upper limit: {limit:.3g}")
    for bound in draws.model.bounds[draws.poi]:
        if np.abs(values - bound).min() < 0.2 * values.std():
            axes.axvline(bound, color="0.3", linestyle=":", label=f"the prior's bound: {bound:g}")
    axes.set(
        xlabel=name, ylabel="posterior density", title=f"{name} = {values.mean():.4g} ± {values.std():.2g}"
    )
    axes.legend(frameon=False)
    return figure


def traces(draws: Draws, posterior: Any) -> Figure:
    """Of the POI and the parameters that mix worst."""
    names = draws.model.par_names
    found = summarise(posterior, [names[i] for i in draws.free])
    shown = sorted(draws.free, key=lambda i: (i != draws.poi, np.nan_to_num(found[names[i]].ess_bulk)))
    shown, diverging = shown[:_MOST_TRACES], posterior["sample_stats"]["diverging"].values[:_MOST_CHAINS]
    figure = new_figure(11, 0.5 + 1.35 * len(shown))
    grid = figure.subplots(len(shown), 2, squeeze=False, width_ratios=[5, 1], sharey="row")
    for (trace, side), index, label in zip(grid, shown, draws.labels(shown), strict=True):
        for chain, diverged in zip(draws.chains[..., index], diverging, strict=False):
            [line] = trace.plot(chain, linewidth=0.4, alpha=0.7)
            trace.plot(np.flatnonzero(diverged), chain[diverged.astype(bool)], "kx", markersize=4)
            if density := _density(chain):
                side.plot(*density[::-1], color=line.get_color(), linewidth=1)
        summary = found[names[index]]
        trace.set_title(f"{label}: ESS {summary.ess_bulk:.0f}, R-hat {summary.r_hat:.3f}", loc="left")
        side.set_xticks([])
    grid[-1, 0].set_xlabel("draw" + " (× marks a divergence)" * bool(diverging.any()))
    return figure


def _density(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """ArviZ's estimate, which allows for a bound at either end."""
    import arviz

    if len(np.unique(values)) < 10:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        grid, density, *_ = arviz.kde(values)
    return grid, density
