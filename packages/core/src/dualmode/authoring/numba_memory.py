"""How compiled Numba code reads and writes the structs of `kernel.h`, given their addresses."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, overload
from numba.np.numpy_support import as_dtype
from numpy.typing import ArrayLike, DTypeLike

# Where things are, in words.
WORD_BYTES = 8
PRIMALS, RESULTS = 1, 6  # in a dm_call; the other operands follow the primals
DATA, SHAPE = 0, 1  # in a dm_array
ARRAY_WORDS = 5  # the size of a dm_array

Intrinsic: TypeAlias = tuple[Signature, Callable[..., ir.Value]]
"""What Numba asks of an intrinsic: its signature, and a function that generates its code."""


@intrinsic
def word(typing: Context, address: types.Type, index: types.Type) -> Intrinsic:
    """`((int64_t *) address)[index]`"""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        address, index = args
        words = builder.inttoptr(address, cgutils.intp_t.as_pointer())
        return builder.load(builder.gep(words, [index]))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def pointer(typing: Context, address: types.Type) -> Intrinsic:
    """`(void *) address`"""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@intrinsic
def read_only(typing: Context, array: types.Array) -> Intrinsic:
    """The same array, with a type that forbids writes: the caller's buffers must not change."""
    frozen = array.copy(readonly=True)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return impl_ret_borrowed(context, builder, frozen, args[0])

    return frozen(array), generate


@numba.njit
def copy(array: np.ndarray) -> np.ndarray:
    """Takes the place of `read_only` for a rule that writes to its arguments."""
    return array.copy()


def store(value: ArrayLike, result: int, dtype: DTypeLike, rank: int, casts: int) -> bool:
    """Copies a value into the `dm_array` at `result`, if it fits by the rules of `Bridge.conform`."""
    raise NotImplementedError("only for compiled code")


# Numba requires an overload and its implementations to have the same annotations, and one gets types where
# the others get values. So they have none.
@overload(store, prefer_literal=True)
def _choose_store(value, result, dtype, rank, casts):  # type: ignore[no-untyped-def]
    if not isinstance(rank, types.IntegerLiteral) or not isinstance(casts, types.IntegerLiteral):
        return None
    wanted = as_dtype(dtype.instance_type)
    if isinstance(value, types.Array) and value.ndim == rank.literal_value:
        found = as_dtype(value.dtype)
        is_cast = casts.literal_value and found.kind == wanted.kind
        return _store_array if found == wanted or is_cast else _refuse
    is_number = isinstance(value, types.Number | types.Boolean) and rank.literal_value == 0
    return _store_number if is_number and np.can_cast(as_dtype(value), wanted, "same_kind") else _refuse


def _store_array(value, result, dtype, rank, casts):  # type: ignore[no-untyped-def]
    for axis, length in enumerate(value.shape + (0,)):  # noqa: RUF005  (Numba can't loop over an empty tuple)
        if axis < rank and length != word(word(result, SHAPE), axis):
            return False
    out = numba.carray(pointer(word(result, DATA)), (value.size,), dtype)
    for i, element in enumerate(value.flat):
        out[i] = element
    return True


def _store_number(value, result, dtype, rank, casts):  # type: ignore[no-untyped-def]
    numba.carray(pointer(word(result, DATA)), (1,), dtype)[0] = value
    return True


def _refuse(value, result, dtype, rank, casts):  # type: ignore[no-untyped-def]
    return False
