"""The correlation matrix of a fit or a posterior."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dualmode.arrays import Floats, Indices
from dualmode.errors import InputError
from dualmode.figures.canvas import drawing, with_minus
from dualmode.figures.draws import Draws, Names, chosen, largest, starting_with
from dualmode.figures.style import PLAIN, Style, require_style
from dualmode.optimize.result import Fit
from dualmode.tables import some_of

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior

_MOST_SHOWN, _MOST_NAMED = 20, 60
_AT_ONCE = 500  # rows and columns, so that no matrix of all parameters is ever made


class Correlated(NamedTuple):
    """Some parameters, and a way to any block of their correlations."""

    names: Sequence[str]
    moving: Indices
    block: Callable[[Indices, Indices], Floats]

    @classmethod
    def of(cls, result: "Fit | Posterior | Draws") -> "Correlated":
        if isinstance(result, Fit):
            require_one_converged(result)
            errors = np.asarray(result.errors)
            units, covariance = np.where(errors == 0, np.inf, errors), np.asarray(result.covariance)
            return cls(
                result.names,
                np.flatnonzero(np.isfinite(units)),
                lambda rows, columns: (
                    covariance[np.ix_(rows, columns)] / np.outer(units[rows], units[columns])
                ),
            )
        draws = Draws.of(result)

        def as_unit(indices: Indices) -> Floats:
            centred = draws.flat[:, indices] - draws.flat[:, indices].mean(0)
            return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)

        return cls(draws.names, draws.moving, lambda rows, columns: as_unit(rows).T @ as_unit(columns))

    def strongest(self, count: int) -> Indices:
        """Those with the strongest correlation with any other, in their own order.

        Of very many, only some count as the other, and single numbers come before the members of vectors.
        """
        is_member = [self.names[index].endswith("]") for index in self.moving]
        others = self.moving[np.argsort(is_member, kind="stable")[:_AT_ONCE]]
        strength = np.zeros(len(self.names))
        for first in range(0, len(self.moving), _AT_ONCE):
            some = self.moving[first : first + _AT_ONCE]
            sizes = np.abs(self.block(others, some)) * (others[:, None] != some)
            strength[some] = np.maximum(strength[some], sizes.max(0))
            strength[others] = np.maximum(strength[others], sizes.max(1))
        return self.moving[np.sort(largest(strength[self.moving], count))]


def require_one_converged(fit: Fit) -> None:
    if np.ndim(fit.converged):
        raise InputError("this draws one fit, and these are a batch; fit one data set")
    if not fit.converged:
        raise InputError("the fit did not converge, so it has no errors to draw")


def correlations(
    result: "Fit | Posterior | Draws", names: Names = None, *, first: str | None = None, style: Style = PLAIN
) -> Figure:
    """The correlations of a fit or a posterior, in percent.

    It shows the parameters that `names` matches, and by default the 20 with the strongest correlations.
    `first` names one to put before those, such as the POI.
    """
    require_style(style)
    correlated = Correlated.of(result)
    shown = correlated.strongest(_MOST_SHOWN) if names is None else chosen(names, correlated.names)
    if first is not None:
        shown = starting_with(first, shown, correlated.names)
    if len(shown) > _MOST_NAMED:
        raise InputError(f"{len(shown)} parameters match, and {_MOST_NAMED} at most can be read; name fewer")
    labels = [style.label(correlated.names[index], 34) for index in shown]
    caption = "Correlations, in %"
    if names is None and len(shown) < len(correlated.moving):
        caption += f": the strongest among {len(correlated.moving):,} parameters"

    if isinstance(result, Fit) and result.open:
        caption += f"\nLeft open by the data: {some_of([style.label(name, 24) for name in result.open], 2)}"

    margin = 0.075 * max(map(len, labels), default=0)
    side = max(3.0, 0.33 * len(shown)) + margin
    with drawing(style, side + 1.1, side, caption) as figure:
        axes, matrix = figure.subplots(), 100 * correlated.block(shown, shown)
        lower = np.ma.masked_where(np.triu(np.ones(matrix.shape, bool), 1), matrix)
        if len(shown):
            image = axes.imshow(lower, cmap="RdBu_r", vmin=-100, vmax=100, interpolation="nearest")
            figure.colorbar(image, shrink=0.6, anchor=(0, 1))
        for row, column in np.transpose(np.tril_indices(len(shown))).tolist():
            value = matrix[row, column]
            colour = "white" if abs(value) > 60 else "black"
            text = with_minus(f"{value:z.0f}")
            axes.text(column, row, text, color=colour, fontsize=8.5, ha="center", va="center")
        axes.set_xticks(
            range(len(shown)), labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=9
        )
        axes.set_yticks(range(len(shown)), labels, fontsize=9)
        axes.tick_params(which="both", length=0)
        axes.spines[:].set_visible(False)
    return figure
