"""PyTensor's rule for batch axes: only a length that is 1 in a variable's type broadcasts.

Shape inference and gradients are built from the types alone. So a length that turns out to be 1 when the
graph runs must be refused, as `Elemwise` refuses it, although the kernels themselves could broadcast it.
"""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

RUNTIME_BROADCAST = (
    "the operands' batch axes have different lengths, and runtime broadcasting is not allowed. If a length "
    "is always 1, say so with pytensor.tensor.specify_broadcastable or in the variable's type"
)


def full_operands(operands: Sequence[TensorVariable], axis: int) -> list[int]:
    """The positions of the operands that don't broadcast along an axis, and so must agree in its length."""
    return [position for position, operand in enumerate(operands) if operand.type.shape[axis] != 1]


def check_batch(
    label: str, operands: Sequence[TensorVariable], shapes: Sequence[tuple[int, ...]], batch_rank: int
) -> None:
    """Raises an error unless `shapes`, which the operands have in one call, broadcast as their types do."""
    for axis in range(batch_rank):
        lengths = {shapes[position][axis] for position in full_operands(operands, axis)}
        if len(lengths) > 1:
            batches = ", ".join(str(tuple(shape[:batch_rank])) for shape in shapes)
            raise ValueError(f"{label}: {RUNTIME_BROADCAST}. The batch shapes are {batches}.")


def batch_shape(
    operands: Sequence[TensorVariable], shapes: Sequence[Sequence[TensorVariable]], batch_rank: int
) -> list[TensorVariable]:
    """The batch's shape from the operands' symbolic ones, with an assertion that they agree."""
    batch = []
    for axis in range(batch_rank):
        lengths = [(shapes[position][axis],) for position in full_operands(operands, axis)]
        [length] = pt.broadcast_shape((1,), *lengths, arrays_are_shapes=True)
        batch.append(pt.as_tensor_variable(length, dtype="int64"))
    return batch
