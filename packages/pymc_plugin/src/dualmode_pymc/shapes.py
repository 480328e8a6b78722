"""The types of a call's results, where PyTensor may not know the operands' lengths."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import pytensor
from pytensor.graph.utils import MissingInputError
from pytensor.tensor import TensorType, TensorVariable

from dualmode.plugin import Call, Gufunc, Rule, Spec

T = TypeVar("T")


def result_types(call: Call, operands: Sequence[TensorVariable], batch_rank: int) -> list[TensorType]:
    """The type of each wanted result, with every length that the operands' types decide."""
    primals = call.bind(operands).primals
    batch = [_static_length(call, operands, axis) for axis in range(batch_rank)]
    cores = [x.type.shape[batch_rank:] for x in primals]
    is_static = not any(None in core for core in cores)
    if gufunc := call.kernel.description.gufunc:
        specs = call.result_specs(_declared_specs(gufunc, primals, cores))
    else:
        specs = with_specs(call.result_specs, primals, batch_rank)
    types = []
    for index, spec in zip(call.wanted, specs, strict=True):
        if (primal := call.primal_like(index)) is not None:
            core = cores[primal]
        else:
            core = declared_core(call, index, cores, spec.shape)
            if core is None:
                core = spec.shape if is_static else (None,) * len(spec.shape)
        types.append(TensorType(spec.dtype.name, (*batch, *core)))
    return types


def declared_core(
    call: Call, index: int, cores: Sequence[Sequence[T | None]], static: Sequence[int | None]
) -> tuple[T | int | None, ...] | None:
    """A result's core shape from the primals' and the kernel's signature, if that has the result.

    `static` gives the lengths that no primal has, which are the kernel's options.
    """
    gufunc = call.kernel.description.gufunc
    if gufunc is None or index >= len(gufunc.outputs) or call.rule is Rule.hessian:
        return None
    lengths = gufunc.lengths(cores)
    of_inputs = {dim for dims in gufunc.inputs for dim in dims}
    pairs = zip(gufunc.outputs[index], static, strict=True)
    return tuple(lengths.get(dim) if dim in of_inputs else length for dim, length in pairs)


def _declared_specs(
    gufunc: Gufunc, primals: Sequence[TensorVariable], cores: Sequence[Sequence[int | None]]
) -> list[Spec]:
    """Specs that fit the signature. A length that no type knows may be any."""
    lengths = gufunc.lengths(cores)
    specs = []
    for x, dims, core in zip(primals, gufunc.inputs, cores, strict=True):
        names = dims if len(dims) == len(core) else ("",) * len(core)  # the kernel reports a wrong rank
        shape = tuple(lengths.get(dim, 2) if n is None else n for dim, n in zip(names, core, strict=True))
        specs.append(Spec(shape, x.type.numpy_dtype))
    return specs


def _static_length(call: Call, operands: Sequence[TensorVariable], axis: int) -> int | None:
    """The length of a batch axis, once the operands have broadcast. None if no type knows it."""
    lengths = {x.type.shape[axis] for x in operands} - {1}
    known = lengths - {None}
    if len(known) > 1:
        raise ValueError(f"{call.kernel.label}: batch axes of lengths {sorted(known)} don't broadcast")
    if known:
        return known.pop()
    return None if lengths else 1


def with_specs(use: Callable[[list[Spec]], T], primals: Sequence[TensorVariable], batch_rank: int = 0) -> T:
    """Calls `use` with concrete shapes that the kernel accepts.

    Where a length isn't static, this only serves to learn the results' ranks and dtypes: their lengths
    are worked out again at each call.
    """
    failure = None
    for shapes in _trial_shapes(primals, batch_rank):
        try:
            return use([Spec(shape, x.type.numpy_dtype) for shape, x in zip(shapes, primals, strict=True)])
        except (TypeError, ValueError, IndexError) as error:
            failure = failure or error
    assert failure is not None
    if any(None in x.type.shape[batch_rank:] for x in primals):
        failure.add_note("Some of these lengths are guesses; state them with pytensor.tensor.specify_shape.")
    raise failure


def _trial_shapes(primals: Sequence[TensorVariable], batch_rank: int) -> Iterator[list[tuple[int, ...]]]:
    """Core shapes to try: the open lengths as each length that is known, as small ones, and as the data's."""
    cores = [x.type.shape[batch_rank:] for x in primals]
    if not any(None in core for core in cores):
        yield cores
        return
    known = [n for core in cores for n in core if n is not None and n > 1]
    for guess in dict.fromkeys([*known, 2, 3, 4]):
        yield [tuple(guess if n is None else n for n in core) for core in cores]
    with contextlib.suppress(MissingInputError):  # slower: the lengths that the data have now
        current = pytensor.function([], [x.shape for x in primals], mode="FAST_COMPILE")()
        yield [tuple(shape[batch_rank:].tolist()) for shape in current]
