"""`check`: tests a kernel's rules against finite differences and against each other."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from dualmode.arrays import PyTree
from dualmode.authoring.checker import Checker
from dualmode.contract import Kernel, MissingRuleError, Rule, RuleError, register_frontend
from dualmode.primitives import FRONTEND


def check(
    op: Callable[..., PyTree], *primals: PyTree, rtol: float | None = None, seed: int = 0, **options: Hashable
) -> None:
    """Raises `RuleError`, naming the rule, if one of the op's rules is wrong at this point.

    Each rule is tested along random directions, one argument at a time: against central differences of
    the rule below it, by the adjoint identity and the Hessian's symmetry, and in a batch. Choose a point
    where the function is smooth. `rtol` defaults to 1e-6, or 1e-2 in float32; for an adaptive solver, the
    error says how far to loosen it. A wrong rule that was derived in JAX gives a warning.
    Other keywords are the op's static options.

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
        point = _first_of_batch(kernel, point)
        Checker(kernel, point, rtol, seed, set(Rule) - kernel.derived).run()
        if kernel.derived:
            _check_derived(Checker(kernel, point, rtol, seed, set(Rule)))


def _first_of_batch(kernel: Kernel, point: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    ranks = kernel.batch_ranks([x.ndim for x in point])
    return tuple(x[(0,) * rank + (...,)] for x, rank in zip(point, ranks, strict=True))


def _check_derived(checker: Checker) -> None:
    """A program may never need these rules, so a wrong one only warns."""
    try:
        checker.run()
    except (MissingRuleError, ValueError):  # it can't be derived, or can't be checked here
        return
    except RuleError as error:
        warnings.warn(f"{error}. That rule is derived from the others; write it by hand.", stacklevel=3)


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
