"""`KernelOp` under JAX: the core's own primitives, so JAX can transform the converted graph further."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from pytensor.graph import Apply

from dualmode_pymc.conversion import require_precision
from dualmode_pymc.op import KernelOp


def register(dispatch: Any) -> None:
    dispatch.jax_funcify.register(KernelOp, _convert)


def _convert(op: KernelOp, node: Apply, **_: Any) -> Callable[..., Any]:
    from dualmode.primitives import bind

    def run(*operands: Any) -> Any:
        for variable in node.inputs:
            require_precision(variable.dtype)
        pairs = zip(operands, node.inputs, strict=True)
        arrays = [jnp.asarray(x, jax.dtypes.canonicalize_dtype(variable.dtype)) for x, variable in pairs]
        batch = jnp.broadcast_shapes(*(x.shape[: op.batch_rank] for x in arrays))
        results = tuple(bind(op.call.bind(arrays), batch).values())
        return results if len(results) > 1 else results[0]

    return run
