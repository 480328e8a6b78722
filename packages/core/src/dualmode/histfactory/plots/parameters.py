"""Plots of the parameters' draws."""

import math
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from matplotlib.figure import Figure

from dualmode.arrays import Floats, Indices
from dualmode.histfactory.draws import draws_of
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.plots.figures import new_figure, shortened
from dualmode.sampling.convergence import convergence

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior

_PULLS_PER_COLUMN = 85
_MOST_PULLS = 680
_MOST_IMPACTS = 25
_MOST_CORRELATED = 40
_MOST_TRACES = 8
_MOST_CHAINS = 8


class Draws(NamedTuple):
    """A posterior's draws of all of a model's parameters, as the plots use them."""

    model: Likelihood
    chains: Floats
    """(chain, draw, parameter)"""
    free: Indices
    poi: int | None
    """None unless the model has a POI that is free."""

    @classmethod
    def of(cls, model: Likelihood, posterior: "Posterior") -> Self:
        chains = np.asarray(draws_of(model.par_names, posterior))
        free = np.flatnonzero(~model.held)
        return cls(model, chains, free, model.poi_index if model.poi_index in free else None)

    @property
    def flat(self) -> Floats:
        """All chains as one: (draw, parameter)."""
        return self.chains.reshape(-1, self.chains.shape[-1])

    def labels(self, indices: Iterable[int]) -> list[str]:
        names = self.model.par_names
        return [shortened(names[index]) for index in indices]

    def correlations(self, rows: Indices | list[int], columns: Indices) -> Floats:
        """Part of the correlation matrix, with 0 for a parameter that never moved."""
        centred = self.flat - self.flat.mean(axis=0)
        unit = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
        return unit[:, rows].T @ unit[:, columns]


def pulls(draws: Draws) -> Figure:
    """Each constrained parameter in units of its constraint, in as many columns as it takes."""
    held = draws.model.held
    terms = [term for term in draws.model.constraints if not held[term.index]]
    indices = np.array([term.index for term in terms], int)
    centres = np.array([term.centre for term in terms])
    widths = np.array([term.width for term in terms])
    values = draws.flat[:, indices]
    mean = (values.mean(axis=0) - centres) / widths
    sd = values.std(axis=0) / widths

    moved = np.hypot(mean, 1 - sd)  # the constraint alone would give 0 ± 1
    shown = np.sort(_largest(moved, _MOST_PULLS))
    title = "Pulls: posterior mean and standard deviation"
    if len(shown) < len(terms):
        title += f", of the {len(shown)} of {len(terms)} parameters that the data move most"

    columns = np.array_split(shown, max(1, math.ceil(len(shown) / _PULLS_PER_COLUMN)))
    n_rows = len(columns[0])
    reach = max(2.5, 1.05 * (np.abs(mean) + sd).max(initial=0))
    figure = new_figure(5.2 * len(columns) + 0.6, 1.2 + 0.145 * n_rows)
    for axes, column in zip(figure.subplots(1, len(columns), squeeze=False).flat, columns, strict=True):
        rows = range(len(column))
        axes.axvspan(-2, 2, color="#fdf0b0")
        axes.axvspan(-1, 1, color="#b9e2a5")
        axes.errorbar(mean[column], rows, xerr=sd[column], fmt="o", color="k", markersize=3, linewidth=1)
        axes.set_yticks(rows, draws.labels(indices[column]), fontsize=7.5)
        axes.set(xlim=(-reach, reach), ylim=(n_rows, -1), xlabel="(θ − centre) / width")
    figure.suptitle(title if terms else "No free parameter has a constraint")
    return figure


def impacts(draws: Draws) -> Figure:
    """The POI's shift, by regression, when a parameter moves up by its posterior standard deviation."""
    assert draws.poi is not None
    [poi_label] = draws.labels([draws.poi])
    others = draws.free[draws.free != draws.poi]
    [with_poi] = draws.correlations([draws.poi], others)
    shift = with_poi * draws.flat[:, draws.poi].std()
    top = _largest(np.abs(shift), _MOST_IMPACTS)

    figure = new_figure(7.5, 1.4 + 0.22 * len(top))
    axes = figure.subplots()
    axes.barh(range(len(top)), shift[top], color="#3b75af", label="θ + 1 sd")
    axes.barh(range(len(top)), -shift[top], color="#a9cbe8", label="θ − 1 sd")
    axes.set_yticks(range(len(top)), draws.labels(others[top]))
    axes.set(ylim=(len(top), -1), xlabel=f"shift of {poi_label}")
    axes.set_title(f"The {len(top)} largest impacts of {len(others)}")
    if len(top):
        axes.legend(loc="lower right", frameon=False)
    return figure


def correlations(draws: Draws) -> Figure:
    """The correlation matrix of the POI and the parameters with the strongest correlations."""
    matrix = draws.correlations(draws.free, draws.free)
    off_diagonal = matrix - np.diag(np.diag(matrix))
    strength = np.abs(off_diagonal).max(axis=0)
    strength[draws.free == draws.poi] += 1  # so that it is always shown
    shown = np.sort(_largest(strength, _MOST_CORRELATED))
    labels = draws.labels(draws.free[shown])

    figure = new_figure(4.6 + 0.19 * len(shown), 3.8 + 0.19 * len(shown))
    axes = figure.subplots()
    image = axes.imshow(matrix[np.ix_(shown, shown)], cmap="RdBu_r", vmin=-1, vmax=1)
    figure.colorbar(image, shrink=0.6)
    axes.set_xticks(range(len(shown)), labels, rotation=90, fontsize=8)
    axes.set_yticks(range(len(shown)), labels, fontsize=8)
    axes.set_title(f"Correlations: the {len(shown)} most correlated of {len(draws.free)} parameters")
    return figure


def poi(draws: Draws, limit: float | None) -> Figure:
    """The POI's posterior, with `limit`, and with any bound of its prior that the draws come near."""
    assert draws.poi is not None
    values = draws.flat[:, draws.poi]
    [name] = draws.labels([draws.poi])

    figure = new_figure(6, 4)
    axes = figure.subplots()
    axes.hist(values, bins=50, density=True, color="#a9cbe8", label="draws")
    if curve := _smoothed(values):
        axes.plot(curve.grid, curve.density, color="#3b75af", label="smoothed")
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


def traces(draws: Draws, posterior: "Posterior") -> Figure:
    """Each chain's path and density, for the POI and the parameters that mix worst."""
    r_hat, ess = convergence(draws.chains)
    poi_then_worst = sorted(draws.free, key=lambda index: (index != draws.poi, np.nan_to_num(ess[index])))
    shown = poi_then_worst[:_MOST_TRACES]
    chains = draws.chains[:_MOST_CHAINS]
    diverging = np.asarray(posterior["sample_stats"]["diverging"], bool)[:_MOST_CHAINS]

    figure = new_figure(11, 0.5 + 1.35 * len(shown))
    grid = figure.subplots(len(shown), 2, squeeze=False, width_ratios=[5, 1], sharey="row")
    for (trace, side), index, label in zip(grid, shown, draws.labels(shown), strict=True):
        for chain, diverged in zip(chains[..., index], diverging, strict=True):
            [line] = trace.plot(chain, linewidth=0.4, alpha=0.7)
            trace.plot(np.flatnonzero(diverged), chain[diverged], "kx", markersize=4)
            if curve := _smoothed(chain):
                side.plot(curve.density, curve.grid, color=line.get_color(), linewidth=1)
        trace.set_title(f"{label}: ESS {ess[index]:.0f}, R-hat {r_hat[index]:.3f}", loc="left")
        side.set_xticks([])
    grid[-1, 0].set_xlabel("draw (× marks a divergence)" if diverging.any() else "draw")
    return figure


def _largest(scores: Floats, count: int) -> Indices:
    """The indices of the `count` largest scores, the largest first."""
    return np.argsort(-scores)[:count]


class _Curve(NamedTuple):
    grid: Floats
    density: Floats


def _smoothed(values: Floats) -> _Curve | None:
    """ArviZ's density estimate, which allows for a bound at either end. None if few of the values differ."""
    import arviz

    if len(np.unique(values)) < 10:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        grid, density, *_ = arviz.kde(values)
    return _Curve(grid, density)
