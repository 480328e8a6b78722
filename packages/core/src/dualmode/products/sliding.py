"""A window along one axis: its settings, and how plain JAX slides it over an array."""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jax import lax

from dualmode.primitives.partial import Arrays

Padding: TypeAlias = str | Sequence[tuple[int, int]]

_PADDINGS = ("VALID", "SAME", "SAME_LOWER")


class Window(NamedTuple):
    """The settings of one axis, as in `csrc/kernels/products/products.h`."""

    axis: int
    width: int
    stride: int
    base_dilation: int
    dilation: int
    padding: int
    """An index into `_PADDINGS`; the first means `before` and `after`."""
    before: int
    after: int

    @property
    def reach(self) -> int:
        """How many elements it spans, from its first to its last."""
        return (self.width - 1) * self.dilation + 1

    @property
    def has_effect(self) -> bool:
        return max(self.width, self.stride, self.base_dilation) > 1 or self.before != 0 or self.after != 0


def parse_windows(
    rank: int,
    widths: Sequence[int],
    strides: Sequence[int] | None,
    padding: Padding,
    base_dilations: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> list[Window]:
    """`reduce_window`'s settings, for the axes where they have any effect.

    The last axis comes first, which keeps the elements in row-major order.
    """
    widths = _per_axis("window_dimensions", widths, rank)
    strides = _per_axis("window_strides", strides, rank)
    base_dilations = _per_axis("base_dilation", base_dilations, rank)
    dilations = _per_axis("window_dilation", dilations, rank)
    kind, ends = _parse_padding(padding, rank)
    windows = [
        Window(axis, widths[axis], strides[axis], base_dilations[axis], dilations[axis], kind, *ends[axis])
        for axis in reversed(range(rank))
    ]
    return [window for window in windows if window.has_effect]


def _per_axis(name: str, given: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    values = (1,) * rank if given is None else tuple(map(operator.index, given))
    if len(values) != rank or any(value < 1 for value in values):
        raise TypeError(
            f"reduce_window needs {name} to be {rank} positive integers, one per axis, got {values}"
        )
    return values


def _parse_padding(padding: Padding, rank: int) -> tuple[int, list[tuple[int, int]]]:
    """An index into `_PADDINGS`, and what each axis gets before and after, on top of that."""
    if isinstance(padding, str):
        if padding.upper() not in _PADDINGS:
            raise ValueError(f"Unrecognized padding type: expected one of {_PADDINGS}, got {padding!r}")
        return _PADDINGS.index(padding.upper()), [(0, 0)] * rank
    fits = np.shape(padding) == (rank, 2) or (rank == 0 and len(padding) == 0)
    if not fits:
        raise TypeError(
            f"reduce_window needs padding to be {rank} pairs (low, high), one per axis, got {padding}"
        )
    ends = [(operator.index(before), operator.index(after)) for before, after in padding]
    return _PADDINGS.index("VALID"), ends


def pad(x: jax.Array, init: jax.Array, windows: Sequence[Window]) -> jax.Array:
    """x with `init` at its ends and between its elements, as the windows ask."""
    config = [(0, 0, 0)] * x.ndim
    for window in windows:
        length, kind = x.shape[window.axis], _PADDINGS[window.padding]
        [(before, after)] = lax.padtype_to_pads((length,), (window.reach,), (window.stride,), kind)
        config[window.axis] = (before + window.before, after + window.after, window.base_dilation - 1)
    return lax.pad(x, init, config)


def slide(arrays: Arrays, combine: Callable[[Arrays, Arrays], Arrays], window: Window) -> Arrays:
    """The reduction of each window of some padded arrays, which `combine` treats as one.

    It works by doubling: windows of width 1, 2, 4, ... are put together by the binary digits of the width.
    """

    def cut(xs: Arrays, start: int, length: int, stride: int = 1) -> Arrays:
        return [lax.slice_in_dim(x, start, start + length, stride, window.axis) for x in xs]

    n_starts = arrays[0].shape[window.axis] - window.reach + 1
    if n_starts <= 0:
        return cut(arrays, 0, 0)
    blocks = arrays  # at each place, the reduction of the `size` elements from there on
    total: Arrays = []  # at each window's start, the reduction of its first `covered` elements
    covered = 0
    for digit in range(window.width.bit_length()):
        size = 1 << digit
        if size > 1:
            shift = size // 2 * window.dilation
            length = blocks[0].shape[window.axis] - shift
            blocks = combine(cut(blocks, 0, length), cut(blocks, shift, length))
        if window.width & size:
            part = cut(blocks, covered * window.dilation, n_starts, window.stride)
            total = combine(total, part) if covered else part
            covered += size
    return total
