"""`custom_ivjp`: a function that supplies its own inverse and VJP together."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from dualmode.contract import MissingRuleError
from dualmode.primitives.placement import varying, varying_axes
from dualmode.reversal.traced import Arrays, ByIndex, Passes, Program, as_arrays, hoist, is_smooth, pull_back


class custom_ivjp:
    """Decorates a function, to which `defivjp` gives its inverse and VJP in one rule.

    The rule is `(inputs, outputs, output cotangents) -> (inputs, input cotangents)`.
    `inputs` is the tuple of arguments. Inside `invertible`, those that are still to be rebuilt are NaN, and
    the others, such as weights, have their values. JAX differentiates what the function closes over.

    >>> @custom_ivjp
    ... def double(x):
    ...     return 2 * x
    >>> _ = double.defivjp(lambda inputs, y, cotangent: ((y / 2,), (2 * cotangent,)))
    >>> float(jax.grad(double)(1.0))
    2.0
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.ivjp: Callable[..., Any] | None = None

    def defivjp(self, ivjp: Callable[..., Any]) -> Callable[..., Any]:
        self.ivjp = ivjp
        return ivjp

    def __call__(self, *args: Any) -> Any:
        name, ivjp, args = getattr(self.function, "__name__", "function"), self.ivjp, as_arrays(args)
        if ivjp is None:
            raise MissingRuleError(f"{name} has no ivjp rule; give it one with {name}.defivjp")
        tree: Any
        leaves, tree = jax.tree.flatten(args)
        function, consts, shapes = hoist(self.function, *args)
        # Under `shard_map`, the rule gives one device's share of a shared argument's cotangent.
        anywhere = varying_axes(*consts, *leaves)
        if any(varying_axes(x) != anywhere for x in leaves):
            return self(*tree.unflatten([varying(x, anywhere) for x in leaves]))

        def flat_ivjp(*operands: Any) -> tuple[Arrays, Arrays]:
            inputs, pulled = (tree.flatten_up_to(tuple(part)) for part in ivjp(*operands))
            pulled = [
                jnp.zeros_like(x) if c is None or not is_smooth(x) else c
                for x, c in zip(leaves, pulled, strict=True)
            ]
            if [(jnp.shape(x), jnp.result_type(x)) for x in (*inputs, *pulled)] != [
                (x.shape, x.dtype) for x in leaves
            ] * 2:
                raise TypeError(
                    f"the ivjp rule of {name} must return inputs and cotangents shaped like its arguments"
                )
            return inputs, pulled

        backward, more_consts, _ = hoist(flat_ivjp, args, shapes, shapes)
        results = Custom(function, backward)(name, *consts, *more_consts, *leaves)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)


@dataclass(frozen=True, eq=False)
class Custom(Passes):
    """The primals are what the function closes over, what its rule does, and the arguments."""

    function: Program
    ivjp: Program

    @property
    def first(self) -> int:
        return self.function.n_consts + self.ivjp.n_consts

    def forward(self, *primals: jax.Array) -> tuple[Arrays, Arrays]:
        outputs = self.function(primals[: self.function.n_consts], *primals[self.first :])
        return outputs, outputs

    def backward(
        self, primals: Arrays, residuals: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> ByIndex:
        return self.undo(primals, residuals, cotangents, wanted)[1]

    def undo(
        self, primals: Sequence[Any], outputs: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> tuple[Arrays, ByIndex]:
        """All primals, and the wanted cotangents. An unknown primal is a `ShapeDtypeStruct`."""
        known = [not isinstance(x, jax.ShapeDtypeStruct) for x in primals]
        given = [
            x if has else jnp.full(x.shape, jnp.nan, x.dtype) for x, has in zip(primals, known, strict=True)
        ]
        weights = [cotangents.get(i, jnp.zeros_like(y)) for i, y in enumerate(outputs)]
        results = self.ivjp(
            given[self.function.n_consts : self.first], *given[self.first :], *outputs, *weights
        )
        n = len(results) // 2
        rebuilt = [x if known[i] else results[i - self.first] for i, x in enumerate(given)]
        closed = pull_back(
            lambda *xs: self.forward(*xs)[0], rebuilt, [i for i in wanted if i < self.first], cotangents
        )
        return rebuilt, closed | {i: results[n + i - self.first] for i in wanted if i >= self.first}
