"""`check`: tests a kernel's rules against finite differences and against each other."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from dualmode.arrays import PyTree
from dualmode.authoring.checker import Checker
from dualmode.contract import Kernel, register_frontend
from dualmode.primitives import FRONTEND


def check(
    op: Callable[..., PyTree], *primals: PyTree, rtol: float | None = None, seed: int = 0, **options: Hashable
) -> None:
    """Raises `RuleError`, naming the rule, if one of the op's rules is wrong at this point.

    Each rule is tested along random directions, one argument at a time: against central differences of
    the rule below it, by the adjoint identity and the Hessian's symmetry, and in a batch. Choose a point
    where the function is smooth. `rtol` defaults to 1e-6, or 1e-2 in float32; loosen it for a solver that
    stops early. Other keywords are the op's static options.

    >>> import dualmode as dm
    >>> square = dm.kernel(lambda x: x**2, jvp=lambda primals, tangents: primals[0] * tangents[0])
    >>> check(square, np.ones(3))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    dualmode.contract.kernel.RuleError: kernel 'lambda': the jvp rule disagrees with finite differences...
    """
    sightings: list[_Sighting] = []

    def watched(x: ArrayLike) -> _Watched:
        array = np.array(FRONTEND.as_array(x)).view(_Watched)
        array.sightings = sightings
        return array

    op(*jax.tree.map(watched, primals), **options)
    if not sightings:
        raise TypeError("check takes a kernel, or a function that passes its arguments straight to one")
    for kernel, operands in sightings:
        point = tuple(np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype)) for x in operands)
        Checker(kernel, point, rtol, seed).run()


class _Sighting(NamedTuple):
    """A kernel that the op called, and the primals that it called it with."""

    kernel: Kernel
    primals: Sequence[np.ndarray]


class _Watched(np.ndarray):
    """An argument that notes which kernels it reaches, through a front end of its own."""

    sightings: list[_Sighting]

    def __array_finalize__(self, source: object) -> None:
        self.sightings = getattr(source, "sightings", [])


def _note_and_apply(kernel: Kernel, operands: Sequence[ArrayLike]) -> list[jax.Array]:
    plain = [np.asarray(FRONTEND.as_array(x)) for x in operands]
    watched = next(x for x in operands if isinstance(x, _Watched))
    watched.sightings.append(_Sighting(kernel, plain))
    return FRONTEND.apply(kernel, plain)


register_frontend(_Watched, replace(FRONTEND, apply=_note_and_apply))
