"""The front end through which a kernel accepts JAX's arrays, NumPy's, and plain numbers."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from dualmode.contract import Frontend, Kernel, Rule, Spec, Term
from dualmode.primitives.axes import require_known_lengths
from dualmode.primitives.binding import bind
from dualmode.primitives.placement import with_mesh

Result = TypeVar("Result")


def _as_array(x: ArrayLike) -> jax.Array | np.ndarray:
    # A NumPy array stays one: converting a large table would copy it on every eager call.
    return x if isinstance(x, np.ndarray | jax.Array) else jnp.asarray(x)


def _as_float(x: ArrayLike) -> jax.Array | np.ndarray:
    array = _as_array(x)
    return array if jnp.issubdtype(array.dtype, jnp.inexact) else array.astype(float)


def _apply(kernel: Kernel, primals: Sequence[ArrayLike]) -> list[jax.Array]:
    """The outputs and aux. The primals' leading axes broadcast, and become the batch."""
    arrays = [_as_array(x) for x in primals]
    batch_ranks = kernel.batch_ranks([x.ndim for x in arrays])
    leading = [x.shape[:rank] for x, rank in zip(arrays, batch_ranks, strict=True)]
    try:
        batch = jnp.broadcast_shapes(*leading)
    except ValueError:
        shapes = " and ".join(str(shape) for shape in leading if shape)
        raise ValueError(f"{kernel.label}: the leading axes {shapes} don't broadcast") from None
    aligned = []
    for x, rank in zip(arrays, batch_ranks, strict=True):
        shared = (1,) * (len(batch) - rank)
        aligned.append(x.reshape(shared + x.shape) if shared else x)
    wanted = tuple(range(kernel.description.n_values))
    results = bind(Term(kernel, Rule.value, wanted, tuple(aligned)), batch)
    return list(results.values())


def _with_specs(use: Callable[[list[Spec]], Result], arrays: Sequence[jax.Array]) -> Result:
    for x in arrays:
        require_known_lengths(x.shape)
    return use([Spec(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in arrays])


def _settle_weak(arrays: Sequence[jax.Array]) -> list[jax.Array] | None:
    """As in `jax.numpy`, a Python number takes the precision of the arrays beside it."""
    types = [jax.typeof(x) for x in arrays]
    strong = [x.dtype for x in types if not x.weak_type and jnp.issubdtype(x.dtype, jnp.inexact)]
    if not strong or not any(x.weak_type for x in types):
        return None
    real = jnp.finfo(jnp.result_type(*strong)).dtype
    if real == jax.dtypes.canonicalize_dtype(float):
        return None
    by_kind = {"f": real, "c": np.result_type(real, np.complex64)}  # an integer stays one: it may be a count
    return [
        x.astype(by_kind[own.dtype.kind]) if own.weak_type and own.dtype.kind in by_kind else x
        for x, own in zip(arrays, types, strict=True)
    ]


def _ready_to_join(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """On a mesh with explicit axes, gathers each array's last axis."""
    types = [jax.typeof(x) for x in arrays]
    sharding = with_mesh(types).sharding
    if not sharding.mesh.explicit_axes:
        return list(arrays)
    gathered = [sharding.update(spec=jax.P(*x.sharding.spec[:-1], None)) for x in types]
    return list(map(jax.sharding.reshard, arrays, gathered))


FRONTEND = Frontend(
    _as_array,
    _as_float,
    _apply,
    _with_specs,
    is_wide=lambda: bool(jax.enable_x64.value),
    xp=jnp,
    settle_weak=_settle_weak,
    ready_to_join=_ready_to_join,
)
