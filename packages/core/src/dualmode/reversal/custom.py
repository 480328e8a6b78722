"""`custom_ivjp`: a function that supplies its own inverse and VJP together."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from dualmode.arrays import PyTree, TreeDef
from dualmode.contract import MissingRuleError
from dualmode.primitives.partial import Arrays, ByIndex, pull_back
from dualmode.primitives.placement import varying, varying_axes
from dualmode.reversal.hoisting import Hoisted, as_arrays, hoist, is_smooth
from dualmode.reversal.inverses import MaybeKnown, is_unknown
from dualmode.reversal.passes import Passes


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

    def __init__(self, function: Callable[..., PyTree]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.ivjp: Callable[..., PyTree] | None = None

    def defivjp(self, ivjp: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Sets the rule. It can be used as a decorator."""
        self.ivjp = ivjp
        return ivjp

    def __call__(self, *args: PyTree) -> PyTree:
        name = getattr(self.function, "__name__", "function")
        if self.ivjp is None:
            raise MissingRuleError(f"{name} has no ivjp rule; give it one with {name}.defivjp")
        args = as_arrays(args)
        tree: TreeDef
        leaves, tree = jax.tree.flatten(args)
        function, consts, shapes = hoist(self.function, *args)
        # Under `shard_map`, the rule gives one device's share of a shared argument's cotangent.
        anywhere = varying_axes(*consts, *leaves)
        if any(varying_axes(x) != anywhere for x in leaves):
            return self(*tree.unflatten([varying(x, anywhere) for x in leaves]))
        ivjp, ivjp_consts, _ = hoist(_flattened(self.ivjp, name, tree, leaves), args, shapes, shapes)
        results = CustomPasses(function, ivjp).apply(name, *consts, *ivjp_consts, *leaves)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _flattened(
    ivjp: Callable[..., PyTree], name: str, tree: TreeDef, leaves: Arrays
) -> Callable[..., tuple[Arrays, Arrays]]:
    """The user's rule, with one input and one cotangent for each leaf of the arguments."""

    def fits(arrays: Arrays) -> bool:
        return [(jnp.shape(x), jnp.result_type(x)) for x in arrays] == [(x.shape, x.dtype) for x in leaves]

    def flat_ivjp(*operands: PyTree) -> tuple[Arrays, Arrays]:
        inputs, given = (tree.flatten_up_to(tuple(part)) for part in ivjp(*operands))
        cotangents = [
            cotangent if cotangent is not None and is_smooth(x) else jnp.zeros_like(x)
            for x, cotangent in zip(leaves, given, strict=True)
        ]
        if not (fits(inputs) and fits(cotangents)):
            raise TypeError(
                f"the ivjp rule of {name} must return inputs and cotangents shaped like its arguments"
            )
        return inputs, cotangents

    return flat_ivjp


@dataclass(frozen=True)
class CustomPasses(Passes):
    """The passes of a `custom_ivjp` function, whose only residuals are its outputs.

    The primals are what the function closes over, then what its rule does, then the arguments.
    """

    function: Hoisted
    ivjp: Hoisted

    @property
    def first_argument(self) -> int:
        """Its index among the primals."""
        return self.function.n_consts + self.ivjp.n_consts

    def evaluate(self, *primals: jax.Array) -> Arrays:
        return self.function(primals[: self.function.n_consts], *primals[self.first_argument :])

    def forward(self, *primals: jax.Array) -> tuple[Arrays, Arrays]:
        outputs = self.evaluate(*primals)
        return outputs, outputs

    def backward(
        self, primals: Arrays, residuals: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> ByIndex:
        _, pulled = self.undo(primals, residuals, cotangents, wanted)
        return pulled

    def undo(
        self, primals: Sequence[MaybeKnown], outputs: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> tuple[Arrays, ByIndex]:
        """All the primals, with the unknown ones rebuilt, and the cotangents of the wanted ones."""
        first = self.first_argument
        given = [jnp.full(x.shape, jnp.nan, x.dtype) if is_unknown(x) else x for x in primals]
        ivjp_consts, arguments = given[self.function.n_consts : first], given[first:]
        weights = [cotangents.get(i, jnp.zeros_like(y)) for i, y in enumerate(outputs)]
        results = self.ivjp(ivjp_consts, *arguments, *outputs, *weights)
        inputs, by_rule = results[: len(arguments)], results[len(arguments) :]

        rebuilt = [inputs[i - first] if is_unknown(x) else x for i, x in enumerate(primals)]
        of_consts = pull_back(self.evaluate, rebuilt, [i for i in wanted if i < first], cotangents)
        of_arguments = {i: by_rule[i - first] for i in wanted if i >= first}
        return rebuilt, of_consts | of_arguments
