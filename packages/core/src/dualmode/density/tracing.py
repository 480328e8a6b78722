"""A user's function as a density: traced by JAX, and recognised if it is just one kernel."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from dualmode.arrays import Floats, Tensor
from dualmode.contract import Call, MissingRuleError, Rule, is_traced
from dualmode.density.densities import Density
from dualmode.density.kernels import KernelFormula
from dualmode.errors import InputError
from dualmode.primitives import PRIMITIVES

# A call into JAX costs as much as a small density, so it takes several points.
_AT_ONCE = 8
_SMALL = 1000  # parameters


def trace(function: Callable[[jax.Array], jax.Array], size: int, wide: bool) -> Density:
    """Traces a function of a vector of this size, and returns it as a density.

    The arrays that it closes over become the operands. `wide` chooses float64.
    """
    with jax.enable_x64(wide):
        point = jax.ShapeDtypeStruct((size,), jax.dtypes.canonicalize_dtype(float))
        try:
            closed, result = jax.make_jaxpr(function, return_shape=True)(point)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise InputError(
                "JAX can't trace this op, which needs the numbers in x, as NumPy, SciPy and `if` do; write "
                "it with jax.numpy, or make it a dualmode.kernel with backend='numpy' or 'numba'"
            ) from error
        _check_indices(closed.jaxpr, size)
        if getattr(result, "shape", None) != () or not jnp.issubdtype(result.dtype, jnp.floating):
            found = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", result)
            raise InputError(
                f"a log density must be one real number, and this op gives {found}; sum its terms"
            )
        with jax.ensure_compile_time_eval():
            if result.dtype == np.float64 and (direct := _as_one_kernel(closed.jaxpr, closed.consts)):
                return direct
            if is_traced(closed.consts):
                return Density(JaxFormula(closed.jaxpr, wide), tuple(closed.consts))
            return Density(JaxFormula(closed.jaxpr, wide), tuple(map(jnp.array, closed.consts)))  # copies


@dataclass(frozen=True, eq=False)
class JaxFormula:
    """Any JAX function, kernels and all. Its NumPy methods compile it, and return to Python at each call."""

    jaxpr: Jaxpr
    wide: bool

    is_thread_safe = False  # each call holds the GIL for most of its time

    def __call__(self, x: Tensor, /, *operands: Tensor) -> jax.Array:
        [value] = jax.core.eval_jaxpr(self.jaxpr, operands, x)
        return value

    def value_and_grad(self, x: Floats, /, *operands: Tensor) -> tuple[Floats, Floats]:
        points = x.reshape(-1, x.shape[-1])
        room = _AT_ONCE if x.shape[-1] <= _SMALL else 1
        packed = np.empty((len(points), 1 + x.shape[-1]))
        with jax.enable_x64(self.wide):
            for first in range(0, len(points), room):
                some = points[first : first + room]
                rows = np.zeros((room, x.shape[-1]))
                rows[: len(some)] = some
                found = self._value_and_grad(rows, np.int32(len(some)), *operands)
                packed[first : first + room] = np.asarray(found)[: len(some)]
        packed = packed.reshape(*x.shape[:-1], 1 + x.shape[-1])
        return packed[..., 0], packed[..., 1:]

    def hessian(self, x: Floats, /, *operands: Tensor) -> Floats:
        with jax.enable_x64(self.wide):
            try:
                self._hessian.lower(x, *operands)
            except (NotImplementedError, TypeError, ValueError) as error:
                # The function itself has been traced already, so what failed is a derivative of it.
                raise MissingRuleError(str(error)) from error
            return np.array(self._hessian(x, *operands), float)

    @functools.cached_property
    def _value_and_grad(self) -> Callable[..., jax.Array]:
        """A compiled function that gives the value and the gradient at each of the first `count` rows.

        It takes them one by one, so that none depends on how many there are. It returns one array, because
        fetching each result costs as much as a small density does.
        """

        def evaluate(rows: jax.Array, count: jax.Array, *operands: jax.Array) -> jax.Array:
            def fill_in(index: jax.Array, packed: jax.Array) -> jax.Array:
                value, gradient = jax.value_and_grad(self)(rows[index], *operands)
                return packed.at[index].set(jnp.append(value, gradient))

            return jax.lax.fori_loop(0, count, fill_in, jnp.pad(rows, ((0, 0), (1, 0))))

        return jax.jit(evaluate)

    @functools.cached_property
    def _hessian(self) -> jax.stages.Wrapped:
        return jax.jit(jax.hessian(self))


def _check_indices(jaxpr: Jaxpr, size: int) -> None:
    """Refuses a function that reads x[i] past the end.

    JAX answers that with the last entry, so too short an `init` would fit another model.
    """
    [x] = jaxpr.invars
    # JAX counts a negative index from the end by selecting between it and its sum with the length.
    as_written = {eqn.outvars[0]: eqn.invars[1] for eqn in jaxpr.eqns if eqn.primitive is jax.lax.select_n_p}
    for eqn in jaxpr.eqns:
        if eqn.primitive is jax.lax.dynamic_slice_p and eqn.invars[0] is x:
            start = eqn.invars[1]
            index = start if isinstance(start, Literal) else as_written.get(start)
            if isinstance(index, Literal) and not -size <= index.val < size:
                raise InputError(f"op reads x[{int(index.val)}], and init has {size} entries; add the rest")


def _as_one_kernel(jaxpr: Jaxpr, consts: Sequence[Tensor]) -> Density | None:
    """The density as one native kernel, if x goes into it and nowhere else, and the result is its value."""
    [x] = jaxpr.invars
    [result] = jaxpr.outvars
    uses = [(eqn, position) for eqn in jaxpr.eqns for position, var in enumerate(eqn.invars) if var is x]
    if len(uses) != 1:
        return None
    [(eqn, position)] = uses
    if eqn.primitive is not PRIMITIVES[Rule.value] or eqn.params["batch"] or eqn.outvars[0] is not result:
        return None
    call: Call = eqn.params["call"]
    kernel = call.kernel
    has_gradient = kernel.has(Rule.value_and_grad) or kernel.has(Rule.vjp)
    if kernel.calls_jax or not has_gradient or not kernel.is_differentiable(position, np.float64):
        return None
    read = _evaluate(jaxpr.eqns[: jaxpr.eqns.index(eqn)], dict(zip(jaxpr.constvars, consts, strict=True)))

    def operand(var: Var | Literal) -> Tensor:
        value = read(var)
        return value if is_traced(value) else np.array(value, cast(ShapedArray, var.aval).dtype)

    return Density(KernelFormula(kernel, position), tuple(operand(var) for var in eqn.invars if var is not x))


def _evaluate(eqns: Sequence[JaxprEqn], values: dict[Var, Tensor]) -> Callable[[Var | Literal], Tensor]:
    """Runs equations that need only these values, and returns a function that looks up any result."""

    def read(var: Var | Literal) -> Tensor:
        return var.val if isinstance(var, Literal) else values[var]

    for eqn in eqns:
        primitive = eqn.primitive
        results = primitive.bind(*map(read, eqn.invars), **primitive.get_bind_params(eqn.params))
        values.update(zip(eqn.outvars, results if primitive.multiple_results else [results], strict=True))
    return read
