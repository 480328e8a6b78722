"""The structure of a call of a user's kernel: the pytrees that go in and out, and their leaves' types."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from dualmode.arrays import PyTree, TreeDef
from dualmode.authoring.definition import Definition
from dualmode.contract import Rule, RuleError, Spec, is_inexact


class Invocation(NamedTuple):
    """How a kernel is called, apart from the arrays themselves."""

    arguments: TreeDef
    options: tuple[tuple[str, Hashable], ...]
    wide: bool
    """False if the caller has no 64-bit types."""
    casts: bool
    """Whether a result may have another precision than `out` says. NumPy can't know that its caller has no
    64-bit types, nor that an operand was a Python number, which widens nothing."""


class Leaf(NamedTuple):
    """What a layout fixes about an array. Its lengths may vary from call to call."""

    rank: int
    dtype: np.dtype


@dataclass(frozen=True)
class Layout:
    """One way to call a user's kernel, and the structure of what it then returns."""

    invocation: Invocation
    primals: tuple[Leaf, ...]
    values: tuple[Leaf, ...]
    """All that `value` returns: the outputs, the aux and the residuals."""
    outputs: TreeDef
    aux: TreeDef
    residuals: TreeDef

    @property
    def arguments(self) -> TreeDef:
        return self.invocation.arguments

    @property
    def returned(self) -> tuple[TreeDef, TreeDef, TreeDef]:
        return self.outputs, self.aux, self.residuals

    @property
    def operands(self) -> tuple[TreeDef, ...]:
        """The structures of a `dm_call`'s primals, residuals, cotangents, tangents and tangents2."""
        return self.arguments, self.residuals, self.outputs, self.arguments, self.arguments


def describe(
    definition: Definition, invocation: Invocation, primals: Sequence[Spec]
) -> tuple[Layout, list[Spec]]:
    """The layout for these primals, and the specs of the outputs, aux and residuals."""
    with jax.enable_x64(invocation.wide):
        returned = _abstract_value(definition, invocation, primals)
        parts = split_value(definition, "out" if definition.out else "value", returned)
        values = [_spec(definition, leaf) for leaf in jax.tree.leaves(parts)]
    outputs, aux, residuals = map(jax.tree.structure, parts)
    layout = Layout(invocation, _leaves(primals), _leaves(values), outputs, aux, residuals)

    is_scalar = layout.outputs.num_leaves == 1 and values[0].shape == () and values[0].dtype.kind == "f"
    needs_scalar = definition.density or definition.rules.keys() & {Rule.value_and_grad, Rule.hessian}
    if needs_scalar and not is_scalar:
        raise RuleError(
            f"kernel '{definition.__name__}': value_and_grad, hessian and density need one real scalar output"
        )
    return layout, values


def _abstract_value(definition: Definition, invocation: Invocation, primals: Sequence[Spec]) -> PyTree:
    """What `value` returns, as `ShapeDtypeStruct`s: from `out`, or else by tracing."""
    args = invocation.arguments.unflatten([jax.ShapeDtypeStruct(*spec) for spec in primals])
    options = dict(invocation.options)
    if definition.out is not None:
        return definition.out(*args, **options)

    def value(*args: PyTree) -> PyTree:
        if Rule.value in definition.rules:
            return definition.rules[Rule.value](*args, **options)
        return definition.rules[Rule.value_and_grad](*args, **options)[0]

    return jax.eval_shape(value, *args)


def _spec(definition: Definition, leaf: object) -> Spec:
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        raise RuleError(
            f"kernel '{definition.__name__}': out must return jax.ShapeDtypeStructs, not {leaf!r}"
        )
    return Spec(tuple(map(int, leaf.shape)), np.dtype(jax.dtypes.canonicalize_dtype(leaf.dtype)))


def _leaves(specs: Sequence[Spec]) -> tuple[Leaf, ...]:
    return tuple(Leaf(len(spec.shape), spec.dtype) for spec in specs)


def split_value(definition: Definition, source: str, returned: PyTree) -> tuple[PyTree, PyTree, PyTree]:
    """What `value` returns, as outputs, aux and residuals. `source` names the function that returned it."""
    if not (definition.has_aux or definition.residuals):
        return returned, None, None
    names = ["y"]
    if definition.has_aux:
        names.append("aux")
    if definition.residuals:
        names.append("residuals")
    if not isinstance(returned, tuple | list) or len(returned) != len(names):
        raise RuleError(f"kernel '{definition.__name__}': {source} must return ({', '.join(names)})")
    aux = returned[1] if definition.has_aux else None
    residuals = returned[-1] if definition.residuals else None
    return returned[0], aux, residuals


def differentiable(definition: Definition, layout: Layout) -> list[bool]:
    """Whether each primal has a derivative: it is inexact, and its argument is not listed in `nondiff`."""
    arguments = layout.arguments.children()
    count = len(arguments)
    for position in definition.nondiff:
        if not -count <= position < count:
            raise TypeError(
                f"kernel '{definition.__name__}': nondiff has {position}, but there are {count} arguments"
            )
    fixed = {position % count for position in definition.nondiff}
    leaves = iter(layout.primals)
    return [
        is_inexact(leaf.dtype) and position not in fixed
        for position, argument in enumerate(arguments)
        for leaf in itertools.islice(leaves, argument.num_leaves)
    ]
