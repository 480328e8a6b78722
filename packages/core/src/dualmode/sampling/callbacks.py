"""A density in a chart as C functions, for a sampler that is itself compiled. Nothing need be compiled."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dualmode import _host
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.density.densities import Density
from dualmode.sampling.nuts.circuit import wire


class Callbacks(NamedTuple):
    """The addresses of two C functions, which any threads may call at once, without the GIL."""

    log_density: int
    """`int64_t (uint64_t size, const double *u, double *gradient, double *value, void *context)`. It returns
    0; or a positive number if a result isn't finite; or a negative one if the density failed."""
    copy_draw: int
    """`int64_t (uint64_t size, uint64_t, const double *u, double *draw, void *)`, which returns 0."""
    context: NDArray[np.uintp]
    """The address of its data is the functions' last argument."""
    owner: object
    """Whoever may still call them must keep this."""


@contextmanager
def callbacks(density: Density, chart: Chart, threads: int) -> Iterator[Callbacks]:
    """Provides the `Callbacks` of a density in a chart, for up to `threads` threads, in a `with` block.

    If the density fails within the block, its own error is raised at the end.
    """
    native = _host.Callbacks(
        [wire(Charted(density, chart), np.zeros((1, chart.size))) for _ in range(threads)]
    )
    log_density, copy_draw, context = native.addresses()
    try:
        yield Callbacks(log_density, copy_draw, np.array([context], np.uintp), native)
    finally:
        native.raise_failure()
