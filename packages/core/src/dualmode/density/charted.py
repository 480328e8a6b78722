"""A density as a sampler sees it: over a chart's coordinates, with the chart's Jacobian."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from dualmode.arrays import Floats
from dualmode.density.chart import Chart
from dualmode.density.densities import Density
from dualmode.threads import usable_cores

_MOST_HALVINGS = 50


@dataclass(frozen=True)
class Charted:
    """The log density of u, in NumPy."""

    density: Density
    chart: Chart

    def value_and_grad(self, u: Floats) -> tuple[Floats, Floats]:
        """The log density of u, and its gradient. Leading axes are a batch."""
        image = self.chart.apply(u)
        value, gradient = self.density.value_and_grad(image.x)
        return value + image.log_jacobian, self.chart.pull(u, image, gradient)

    def gradients(self, points: Floats) -> Floats:
        """The gradients at many points, computed on all cores."""
        cores = min(len(points), usable_cores()) if self.density.formula.is_thread_safe else 1
        with ThreadPoolExecutor(cores) as pool:
            parts = pool.map(self.value_and_grad, np.array_split(points, cores))
            return np.concatenate([gradients for _, gradients in parts])

    def hessian(self, u: Floats) -> Floats:
        """The Hessian by u at one point, in a chart that doesn't mix the parameters."""
        x = self.chart.constrain(u)
        index = self.chart.index
        _, gradient = self.density.value_and_grad(x)
        slopes = self.chart.slopes(u)
        hessian = self.density.hessian(x)
        if len(index) < len(x):
            hessian = hessian[np.ix_(index, index)]
        hessian = hessian * np.outer(slopes, slopes)
        hessian[np.diag_indices(len(index))] += self.chart.bends(u, gradient)
        return hessian

    def possible(self, points: Floats) -> Floats:
        """The points, each drawn toward 0 until the density is positive there."""
        points = np.array(points)
        for _ in range(_MOST_HALVINGS):
            values, _ = self.value_and_grad(points)
            impossible = ~np.isfinite(values)
            if not impossible.any():
                return points
            points[impossible] /= 2
        points[impossible] = 0
        return points
