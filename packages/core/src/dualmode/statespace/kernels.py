"""The kernels of `csrc/kernels/statespace`."""

import functools

from dualmode.contract import Kernel, Operand
from dualmode.density.operands import call
from dualmode.statespace import reference
from dualmode.statespace.system import CORES, Arrays


def run(name: str, arrays: Arrays, *series: Operand) -> list[Operand]:
    """One of the kernels that take a system, and then arrays with a row for each step."""
    cores = [*CORES.values(), *("tm" for _ in series)]
    kernel = Kernel(
        f"statespace.{name}",
        core_shapes=tuple((None,) * len(core) for core in cores),
        reference=functools.partial(_by_reference, name),
    )
    return call(kernel, *arrays, *series)


def _by_reference(name: str, options: object, *primals: Operand) -> list[Operand]:
    of_system, series = primals[: len(CORES)], primals[len(CORES) :]
    return getattr(reference, name)(Arrays(*of_system), *series)


def stationary_moments(transition: Operand, transition_cov: Operand, intercept: Operand) -> list[Operand]:
    """The mean and covariance of the state that a transition leaves unchanged, or NaN if there is none."""
    kernel = Kernel(
        "statespace.stationary",
        core_shapes=((None, None), (None, None), (None,)),
        reference=reference.stationary,
    )
    return call(kernel, transition, transition_cov, intercept)
