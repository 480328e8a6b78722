"""The kernels of `csrc/kernels/gp`, and the checks of the series that they take."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np

from dualmode.contract import Kernel, Operand, frontend_for
from dualmode.density.operands import as_real, call, differ, require_finite, static_shape
from dualmode.errors import InputError
from dualmode.gp import reference
from dualmode.gp.terms import Kind

LEAVE_OUT = "leave that point out of t, y and diag"


@dataclass(frozen=True)
class _ProcessKernel(Kernel):
    """A process's kernel. It holds the kinds too, because its reference is for one list of them."""

    kinds: tuple[Kind, ...] = ()


def run(name: str, kinds: tuple[Kind, ...], *vectors: Operand) -> list[Operand]:
    """One of the kernels, on the parameters and then the series. Each has its batch axes in front."""
    kernel = _ProcessKernel(
        f"gp.{name}",
        core_shapes=((None,),) * (1 + len(vectors)),
        reference=functools.partial(_by_reference, name, kinds),
        kinds=kinds,
    )
    return call(kernel, np.array(kinds, np.int32), *vectors)


def _by_reference(name: str, kinds: tuple[Kind, ...], options: object, *primals: Operand) -> list[Operand]:
    _, parameters, *series = primals
    return getattr(reference, name)(reference.dynamics(kinds, parameters), *series)


def as_times(name: str, t: Operand) -> Operand:
    """Checks an array of times, and returns it as floats of the shape (..., n)."""
    times = as_real(name, t)
    if times.ndim == 0:
        raise InputError(f"{name} must be an array of times, and is one number; write [{name}]")
    require_finite(name, times, LEAVE_OUT if name == "t" else "leave that time out")
    if isinstance(times, np.ndarray) and times.size:
        _check_digits(name, np.asarray(t).dtype, times)
    shape = static_shape(times)
    if len(shape) == 2 and shape[1] == 1 and differ(shape[0], 1):
        raise InputError(
            f"{name} has shape {shape}, which would be {shape[0]} series of one point each. The times lie "
            f"along the last axis: give {name}[:, 0]"
        )
    return times


def _check_digits(name: str, given: np.dtype, times: np.ndarray) -> None:
    """Refuses integers, and warns of float32, that are too coarse for these times."""
    largest = np.abs(times).max()
    if given.kind in "iu" and largest > 2**53:
        raise InputError(
            f"{name} has integers up to {largest:.1e}, which floats would round. Subtract one reference "
            "time from all the times first"
        )
    if given != np.float32:
        return
    step = np.spacing(np.float32(largest))
    mean_gap = np.ptp(times) / times.size
    if mean_gap > 0 and step > mean_gap / 100:
        warnings.warn(
            f"{name} is float32, which has rounded its times to multiples of {step:.2g}; use float64",
            stacklevel=4,
        )


def as_values(y: Operand, t: Operand) -> Operand:
    """Checks the measurements at the times `t`, and returns them as floats of the shape (..., n)."""
    values = as_real("y", y)
    n_times = static_shape(t)[-1]
    if values.ndim == 0 or differ(static_shape(values)[-1], n_times):
        raise InputError(f"y has shape {static_shape(values)}; its last axis must be as long as t, {n_times}")
    require_finite("y", values, LEAVE_OUT)
    return values


def as_per_point(name: str, x: Operand, t: Operand) -> Operand:
    """One number for all the times, or one for each, along a last axis."""
    array = as_real(name, x)
    n_times = static_shape(t)[-1]
    require_finite(name, array, LEAVE_OUT)
    if array.ndim == 0:
        return array[None]
    shape = static_shape(array)
    if shape[-1] != 1 and differ(shape[-1], n_times):
        raise InputError(
            f"{name} has shape {shape}, and t has {n_times} times. Give one number, or one for each time; "
            f"for a batch of single numbers, give {name}[..., None]"
        )
    return array


def near_zero(t: Operand, *others: Operand) -> list[Operand]:
    """Times counted from the first, if JAX might round them to float32. A Julian date would lose hours."""
    times = [t, *others]
    if frontend_for().is_wide() or not all(isinstance(x, np.ndarray) for x in times) or t.size == 0:
        return times
    return [x - t[..., :1] for x in times]
