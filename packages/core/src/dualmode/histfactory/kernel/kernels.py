"""The native kernels, for a table of given sizes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dualmode.contract import Kernel
from dualmode.histfactory.kernel.table import Sizes
from dualmode.histfactory.model.walls import Walls

if TYPE_CHECKING:
    from jax import Array

_TRUE_WALLS = Walls()


def yields_kernel(sizes: Sizes) -> Kernel:
    """(inputs, table) -> a rate per bin. The inputs are the parameters, and then any replaced yields."""
    return Kernel("histfactory.yields", tuple(sizes), ((sizes.pars,), (None,)), _yields_from_table)


def density_kernel(sizes: Sizes, *, constrained: bool, walls: Walls = _TRUE_WALLS) -> Kernel:
    """(inputs, table, data) -> the log-likelihood. Without the constraints, the data are the counts alone."""
    cores = (sizes.pars,), (None,), (sizes.data if constrained else sizes.bins,)
    variant = 2 * walls.encode() + int(constrained)  # `from_table.logpdf` takes it apart again
    return Kernel(_name("logpdf", sizes), (*sizes, variant), cores, _logpdf_from_table)


def relaxed_kernel(sizes: Sizes) -> Kernel:
    """(inputs, table, data, give) -> the log-likelihood with walls that give way, and an aux for fits."""
    cores = (sizes.pars,), (None,), (sizes.data,), (2, sizes.bins + 1)
    return Kernel(_name("relaxed", sizes), (*sizes, True), cores, _unrelaxed_from_table)


def _name(density: str, sizes: Sizes) -> str:
    """`csrc/kernels/histfactory/signature.h` says why there are two."""
    return f"histfactory.{density}" if sizes.is_plain else f"histfactory.morphing_{density}"


# These import JAX only if they are ever needed.


def _yields_from_table(options: Sequence[int], *primals: "Array") -> list["Array"]:
    from dualmode.histfactory.kernel import from_table

    return from_table.yields(options, *primals)


def _logpdf_from_table(options: Sequence[int], *primals: "Array") -> list["Array"]:
    from dualmode.histfactory.kernel import from_table

    return from_table.logpdf(options, *primals)


def _unrelaxed_from_table(options: Sequence[int], *primals: "Array") -> list["Array"]:
    """Only the native fit sets `give`. Where there is no native code, it is 0 and the aux is never read."""
    *own, give = primals
    return [*_logpdf_from_table(options, *own), give[:1].repeat(3, axis=0)]
