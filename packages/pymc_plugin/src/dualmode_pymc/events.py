"""A function of one event, applied to a batch of them."""

from collections.abc import Sequence
from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.graph import ancestors, vectorize_graph
from pytensor.tensor import TensorVariable

from dualmode.plugin import Dims
from dualmode_pymc.graphs import Graph


class _EventAxis(NamedTuple):
    """An axis of one of the arguments, and its name in the signature."""

    position: int
    axis: int
    dim: str


def over_events(
    function: Graph, arguments: Sequence[TensorVariable], cores: Sequence[Dims]
) -> TensorVariable:
    """Applies `function` to each event. `cores` names each argument's last axes, which are one event's.

    Unlike `pytensor.tensor.vectorize`, it holds axes of one name to one length, and its result has the batch
    axes of every argument, even of one that `function` ignores, as a normal's mean ignores its width.
    """
    arguments = _with_equal_lengths(arguments, cores)
    singles = [
        argument.type.clone(shape=argument.type.shape[argument.ndim - len(dims) :])()
        for argument, dims in zip(arguments, cores, strict=True)
    ]
    result = function(*singles)
    read = set(ancestors([result]))
    for single, argument in zip(singles, arguments, strict=True):
        if single not in read and argument.ndim > single.ndim:
            result = pt.second(single.sum(), result)
    return vectorize_graph(result, dict(zip(singles, arguments, strict=True)))


def _with_equal_lengths(arguments: Sequence[TensorVariable], cores: Sequence[Dims]) -> list[TensorVariable]:
    """The arguments, with assertions that axes of one name have one length, unless that is a static 1.

    Without them, a kernel could broadcast an event's axis behind PyTensor's back.
    """
    axes = []
    for position, (argument, dims) in enumerate(zip(arguments, cores, strict=True)):
        if argument.ndim < len(dims):
            raise ValueError(
                f"an argument has {argument.ndim} axes, and the signature gives it ({','.join(dims)})"
            )
        for axis, dim in enumerate(dims, argument.ndim - len(dims)):
            if argument.type.shape[axis] != 1:
                axes.append(_EventAxis(position, axis, dim))

    lengths: dict[str, int | TensorVariable] = {
        each.dim: int(each.dim) for each in axes if each.dim.isdigit()
    }
    for position, axis, dim in axes:
        static = arguments[position].type.shape[axis]
        if static is not None and lengths.setdefault(dim, static) != static:
            raise ValueError(
                f"the signature's dimension {dim!r} is {lengths[dim]} in one place and {static} in another"
            )

    checked = list(arguments)
    for position, axis, dim in axes:
        argument = checked[position]
        if dim not in lengths:
            lengths[dim] = argument.shape[axis]
        elif argument.type.shape[axis] is None:
            shape = [lengths[dim] if other == axis else None for other in range(argument.ndim)]
            checked[position] = pt.specify_shape(argument, shape)
    return checked
