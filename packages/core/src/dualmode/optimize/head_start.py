"""Lets the native fit do the long part of a climb to a peak, on all cores."""

import numpy as np

from dualmode.arrays import Floats
from dualmode.contract import Rule
from dualmode.density.charted import Charted
from dualmode.density.kernels import KernelFormula
from dualmode.optimize.native import fit_kernel, run_kernel
from dualmode.optimize.task import Detail, Task
from dualmode.threads import usable_cores


def led_uphill(charted: Charted, starts: Floats) -> Floats:
    """Where a fit from each start ends, if the density is a kernel with a dense Hessian.

    The fit knows nothing of the chart's Jacobian, so a peak lies near that place and not on it.
    """
    density, chart = charted.density, charted.chart
    formula, bounds = density.formula, chart.bounds
    if not (isinstance(formula, KernelFormula) and formula.kernel.has(Rule.hessian)):
        return starts
    box = np.column_stack([chart.base, chart.base])
    box[chart.index] = np.column_stack([bounds.lower + bounds.corner / 4, bounds.upper - bounds.corner / 4])
    no_traits = np.tile(np.array([-1, 0, 0], np.int32), (len(box), 1))  # in no block, and unsuspected
    kernel = fit_kernel(formula, has_walls=False)
    threads = usable_cores() if formula.is_thread_safe else 1
    try:
        task = Task(chart.constrain(charted.possible(starts))[:, None], box, chart.base[None], no_traits)
        ends = run_kernel(kernel, density, task, Detail.HEIGHT, threads)
    except RuntimeError:  # a user's rule may fail this far out
        return starts
    return np.where(np.isfinite(ends.logpdf)[:, None], chart.unconstrain(ends.pars), starts)
