"""This package's Ops under JAX.

A kernel becomes the core's own primitives, so JAX can transform the converted graph further.
"""

from collections.abc import Callable, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from pytensor.graph import Apply

from dualmode_pymc.broadcasting import check_batch
from dualmode_pymc.conversion import require_precision
from dualmode_pymc.family import FamilyRV
from dualmode_pymc.op import KernelOp


def register(dispatch: ModuleType) -> None:
    """Called with `pytensor.link.jax.dispatch`, when that is imported."""
    dispatch.jax_funcify.register(KernelOp, _convert)
    dispatch.random.jax_sample_fn.register(FamilyRV, _sampler)


def _convert(op: KernelOp, node: Apply, **_: object) -> Callable[..., jax.Array | tuple[jax.Array, ...]]:
    from dualmode.plugin import bind

    def run(*operands: ArrayLike) -> jax.Array | tuple[jax.Array, ...]:
        for variable in node.inputs:
            require_precision(variable.dtype)
        pairs = zip(operands, node.inputs, strict=True)
        arrays = [jnp.asarray(x, jax.dtypes.canonicalize_dtype(variable.dtype)) for x, variable in pairs]
        check_batch(op.call.kernel.label, node.inputs, [x.shape for x in arrays], op.batch_rank)
        batch = jnp.broadcast_shapes(*(x.shape[: op.batch_rank] for x in arrays))
        results = tuple(bind(op.call.bind(arrays), batch).values())
        return results if len(results) > 1 else results[0]

    return run


def _sampler(op: FamilyRV, node: Apply) -> Callable[..., jax.Array]:
    """A distribution draws in NumPy, so JAX calls back to it, with a generator seeded by the key."""
    op.family.require("random")

    def sample(key: jax.Array, size: Sequence[int] | None, dtype: str, *params: jax.Array) -> jax.Array:
        batch, event = op.draw_shapes(size, [jnp.shape(param) for param in params])
        result = jax.ShapeDtypeStruct(batch + event, jax.dtypes.canonicalize_dtype(dtype))

        def draw(seed: jax.Array, *values: jax.Array) -> np.ndarray:
            rng = np.random.default_rng(np.asarray(seed))
            return op.rng_fn(rng, *map(np.asarray, values), batch).astype(result.dtype)

        return jax.pure_callback(draw, result, jax.random.key_data(key), *params, vmap_method="sequential")

    return sample
