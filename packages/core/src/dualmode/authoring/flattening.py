"""Between a user's rules, which take and return pytrees, and the contract's flat lists.

A NumPy rule goes through these functions on every call, so each decides all that it can beforehand.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jax.typing import ArrayLike

from dualmode.arrays import PyTree, TreeDef
from dualmode.authoring.definition import Definition, Function
from dualmode.authoring.layout import Layout, split_value
from dualmode.contract import Operand, Rule, RuleError, Spec

FlatRule: TypeAlias = Callable[[Sequence[Operand]], list[Operand]]
"""From all of a `dm_call`'s operands to all of its results, with None for each that is absent."""


class _Group(NamedTuple):
    """Some of a `dm_call`'s operands: how they make a pytree, and where they are."""

    unflatten: Callable[[Sequence[Operand]], PyTree]
    slots: slice


def _consecutive_groups(*trees: TreeDef) -> list[_Group]:
    groups = []
    start = 0
    for tree in trees:
        groups.append(_Group(tree.unflatten, slice(start, start + tree.num_leaves)))
        start += tree.num_leaves
    return groups


def arranger(
    definition: Definition, layout: Layout, rule: Rule
) -> Callable[[Sequence[Operand]], tuple[PyTree, ...]]:
    """A function from all of a `dm_call`'s operands to the rule's positional arguments."""
    primals, residuals, cotangent, tangents, tangents2 = _consecutive_groups(*layout.operands)
    saved = [residuals] if definition.residuals else []
    match rule:
        case Rule.jvp if definition.is_linear:
            return _spread(tangents)
        case Rule.vjp if definition.is_linear:
            return _one_each(cotangent)
        case Rule.jvp:
            return _one_each(primals, tangents, *saved)
        case Rule.vjp:
            return _one_each(primals, cotangent, *saved)
        case Rule.hvp:
            return _one_each(primals, cotangent, tangents)
        case Rule.d2:
            return _one_each(primals, tangents, tangents2)
        case _:
            return _spread(primals)


def _spread(group: _Group) -> Callable[[Sequence[Operand]], tuple[PyTree, ...]]:
    """For a rule such as `value(*primals)`, whose arguments are the members of one group."""
    unflatten, slots = group
    return lambda operands: unflatten(operands[slots])


def _one_each(*groups: _Group) -> Callable[[Sequence[Operand]], tuple[PyTree, ...]]:
    """For a rule such as `jvp(primals, tangents)`, with one argument for each group."""
    return lambda operands: tuple([unflatten(operands[slots]) for unflatten, slots in groups])


def flattener(definition: Definition, layout: Layout, rule: Rule) -> Callable[[PyTree], list[Operand]]:
    """A function from what a rule returns to its flat results.

    That raises a `ValueError` or a `TypeError` if the structure is wrong.
    """
    arguments = layout.arguments.children()

    def values(returned: PyTree) -> list[Operand]:
        parts = zip(layout.returned, split_value(definition, rule.name, returned), strict=True)
        return [leaf for tree, part in parts for leaf in tree.flatten_up_to(part)]

    def per_primal(entries: PyTree) -> list[Operand]:
        if len(arguments) == 1 and (definition.is_linear or not isinstance(entries, tuple | list)):
            entries = (entries,)
        if not isinstance(entries, tuple | list) or len(entries) != len(arguments):
            raise ValueError(f"expected a tuple with one entry for each of the {len(arguments)} primals")
        leaves: list[Operand] = []
        for tree, entry in zip(arguments, entries, strict=True):
            leaves += [None] * tree.num_leaves if entry is None else tree.flatten_up_to(entry)
        return leaves

    def values_and_gradients(returned: PyTree) -> list[Operand]:
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ValueError("expected (value, gradients)")
        value, gradients = returned
        return values(value) + per_primal(gradients)

    def blocks(rows: PyTree) -> list[Operand]:
        leaves: list[Operand] = []
        for row in per_primal(rows):
            leaves += [None] * len(layout.primals) if row is None else per_primal(row)
        return leaves

    match rule:
        case Rule.value if definition.has_aux or definition.residuals:
            return values
        case Rule.vjp | Rule.hvp:
            return per_primal
        case Rule.value_and_grad:
            return values_and_gradients
        case Rule.hessian:
            return blocks
        case _:
            return layout.outputs.flatten_up_to


def flat_rule(definition: Definition, layout: Layout, rule: Rule, function: Function) -> FlatRule:
    """One of a user's rules, as the contract calls it."""
    arrange = arranger(definition, layout, rule)
    flatten = flattener(definition, layout, rule)
    options = dict(layout.invocation.options)

    def run(operands: Sequence[Operand]) -> list[Operand]:
        returned = function(*arrange(operands), **options)
        try:
            return flatten(returned)
        except (ValueError, TypeError) as error:
            raise RuleError(
                f"the {rule.name} rule of '{definition.__name__}' returned the wrong structure: {error}"
            ) from None

    return run


def mismatch(
    definition: Definition, rule: Rule, index: int, value: ArrayLike | None, spec: Spec
) -> RuleError:
    """The error for a result that has the wrong shape or dtype."""
    found = "None"
    if value is not None:
        dtype = np.result_type(getattr(value, "dtype", type(value)))
        found = f"{dtype}{list(np.shape(value))}"
    hint = "; if it is for an argument with no derivative, list that in nondiff" if value is None else ""
    return RuleError(
        f"the {rule.name} rule of '{definition.__name__}' gave {found} as result {index}, "
        f"where {spec.dtype}{list(spec.shape)} is needed{hint}"
    )
