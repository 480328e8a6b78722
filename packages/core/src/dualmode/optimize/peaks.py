"""The peaks of a density in an unwhitened chart, each with its normal approximation."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from dualmode.arrays import Floats, Indices
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.optimize.in_numpy import climb
from dualmode.optimize.newton import ROUGH

NO_PEAK = "the density has no peak"
NOT_CONVERGED = "the search for a mode didn't converge, as in a funnel or at a hard edge"


class NoLaplaceError(Exception):
    """The density has no usable normal approximation. The message says why."""


@dataclass(frozen=True)
class Peak(ABC):
    """A normal distribution that fits one mode."""

    mean: Floats
    log_mass: float
    """Up to a constant that all peaks share."""

    @property
    @abstractmethod
    def widths(self) -> Floats:
        """Each coordinate's standard deviation."""

    @property
    @abstractmethod
    def log_volume(self) -> float:
        """Half the log determinant of its covariance."""

    @abstractmethod
    def offset(self, standard: Floats) -> Floats:
        """A standard normal vector, as a deviation from the mean."""

    @abstractmethod
    def distances(self, points: Floats) -> Floats:
        """Of each row, in standard deviations."""

    @abstractmethod
    def whiten(self, chart: Chart) -> Chart:
        """From its own chart, the one in which it is standard."""

    @abstractmethod
    def moved(self, old: Chart, new: Chart) -> "Peak":
        """The same peak in a whitened chart with the same corners."""


@dataclass(frozen=True)
class DensePeak(Peak):
    root: Floats
    """The lower Cholesky factor of its covariance."""

    @property
    def widths(self) -> Floats:
        return np.linalg.norm(self.root, axis=1)

    @property
    def log_volume(self) -> float:
        return float(np.log(np.diag(self.root)).sum())

    def offset(self, standard: Floats) -> Floats:
        return self.root @ standard

    def distances(self, points: Floats) -> Floats:
        return np.linalg.norm(linalg.solve_triangular(self.root, (points - self.mean).T, lower=True), axis=0)

    def whiten(self, chart: Chart) -> Chart:
        return chart.whitened(self.mean, self.root @ self.root.T)

    def moved(self, old: Chart, new: Chart) -> Peak:
        mean = new.from_other(old, self.mean)
        axes = new.from_other(old, self.mean + self.root.T) - mean
        return DensePeak(mean, self.log_mass, linalg.cholesky(axes.T @ axes, lower=True))


def nearest_peak(peaks: Sequence[Peak], points: Floats) -> Indices:
    """For each point, the peak that most likely gave it. Leading axes are a batch."""
    rows = points.reshape(-1, points.shape[-1])
    odds = [peak.log_mass - peak.log_volume - peak.distances(rows) ** 2 / 2 for peak in peaks]
    return np.argmax(odds, axis=0).reshape(points.shape[:-1])


def weights_of(peaks: Sequence[Peak]) -> Floats:
    log_masses = np.array([peak.log_mass for peak in peaks])
    masses = np.exp(log_masses - log_masses.max())
    return masses / masses.sum()


@dataclass
class Terrain:
    """A density to climb. Without a second-order rule, its curvature is taken from its gradients.

    That is good enough here, because a peak only guides a sampler, and doesn't enter its answer.
    """

    charted: Charted
    has_hessian: bool = True

    def value_and_grad(self, u: Floats, /) -> tuple[Floats, Floats]:
        return self.charted.value_and_grad(u)

    def hessian(self, u: Floats, /) -> Floats:
        if self.has_hessian:
            try:
                return self.charted.hessian(u)
            except RuntimeError:  # a MissingRuleError, or the message of one from compiled code
                self.has_hessian = False
        first_steps = np.full(len(u), 1e-3)
        first = self._differences(u, first_steps)
        widths = np.abs(np.diag(first)) ** -0.5
        if (widths > 10 * first_steps).all():
            return first
        return self._differences(u, np.where(widths > 0, np.minimum(first_steps, widths / 100), 1e-6))

    def _differences(self, u: Floats, steps: Floats) -> Floats:
        shifts = np.diag(steps)
        ahead, behind = np.split(self.charted.gradients(np.concatenate([u + shifts, u - shifts])), 2)
        rows = (ahead - behind) / (2 * steps[:, None])
        return (rows + rows.T) / 2

    def peak_above(self, start: Floats) -> Peak:
        everywhere = np.full(len(start), np.inf)
        found = climb(self, start, -everywhere, everywhere, ROUGH)
        try:
            root = linalg.cholesky(found.covariance, lower=True)
        except (linalg.LinAlgError, ValueError):  # the latter for NaN
            raise NoLaplaceError(NO_PEAK) from None
        # On a kink the search can't converge, but within a standard deviation of the mode is near enough.
        if not (np.isfinite(found.point.cost) and np.linalg.norm(found.point.gradient @ root) < 1):
            raise NoLaplaceError(NOT_CONVERGED)
        return DensePeak(found.point.x, float(np.log(np.diag(root)).sum() - found.point.cost), root)

    def peaks_above(self, starts: Iterable[Floats]) -> list[Peak]:
        """One for each start from which the search succeeds."""
        peaks = []
        for start in starts:
            try:
                peaks.append(self.peak_above(self.charted.possible(start[None])[0]))
            except NoLaplaceError:
                continue
            except RuntimeError:  # a user's rule may fail this far out, where no chain would have gone
                continue
        return peaks
