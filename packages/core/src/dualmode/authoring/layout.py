"""Between a user's rules, which take and return pytrees, and the contract's flat lists."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from dualmode.authoring.definition import Function, Op
from dualmode.contract import Rule, RuleError, Spec

Tree = Any  # a PyTreeDef
Options = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Layout:
    """The structure of one way to call an op."""

    arguments: Tree
    options: Options
    wide: bool
    """False if the caller has no 64-bit types."""
    casts: bool
    """Whether a result may have another precision than `out` says. NumPy can't know that its caller has no
    64-bit types, nor that an operand was a Python number, which widens nothing."""
    ranks: tuple[tuple[int, np.dtype], ...]
    """With the dtypes, of the primals and then of all that `value` returns. Lengths may vary."""
    outputs: Tree
    aux: Tree
    residuals: Tree

    @property
    def dtypes(self) -> list[np.dtype]:
        """Of the primals."""
        return [dtype for _, dtype in self.ranks[: self.arguments.num_leaves]]

    @property
    def returned(self) -> tuple[Tree, Tree, Tree]:
        return self.outputs, self.aux, self.residuals


def describe(
    op: Op, arguments: Tree, options: Options, wide: bool, casts: bool, specs: Sequence[Spec]
) -> tuple[Layout, list[Spec]]:
    """The layout for these primals, and the specs of the outputs, aux and residuals."""
    with jax.enable_x64(wide):
        args = arguments.unflatten([jax.ShapeDtypeStruct(*spec) for spec in specs])
        if op.out is not None:
            returned = op.out(*args, **dict(options))
        elif Rule.value in op.rules:
            returned = jax.eval_shape(lambda *xs: op.rules[Rule.value](*xs, **dict(options)), *args)
        else:
            returned = jax.eval_shape(
                lambda *xs: op.rules[Rule.value_and_grad](*xs, **dict(options))[0], *args
            )
        leaves, trees = zip(
            *map(jax.tree.flatten, _parts(op, "out" if op.out else "value", returned)), strict=True
        )
        found = [_spec(op, leaf) for leaf in itertools.chain(*leaves)]
    is_scalar = len(leaves[0]) == 1 and found[0].shape == () and found[0].dtype.kind == "f"
    if not is_scalar and (op.density or op.rules.keys() & {Rule.value_and_grad, Rule.hessian}):
        raise RuleError(
            f"kernel '{op.__name__}': value_and_grad, hessian and density need one real scalar output"
        )
    ranks = tuple((len(spec.shape), spec.dtype) for spec in (*specs, *found))
    return Layout(arguments, options, wide, casts, ranks, *trees), found


def _spec(op: Op, leaf: Any) -> Spec:
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        raise RuleError(f"kernel '{op.__name__}': out must return jax.ShapeDtypeStructs, not {leaf!r}")
    return Spec(tuple(map(int, leaf.shape)), np.dtype(jax.dtypes.canonicalize_dtype(leaf.dtype)))


def _parts(op: Op, source: str, returned: Any) -> tuple[Any, Any, Any]:
    """What `value` returns, as outputs, aux and residuals."""
    if not (op.has_aux or op.residuals):
        return returned, None, None
    if not isinstance(returned, tuple | list) or len(returned) != 1 + op.has_aux + op.residuals:
        names = ", ".join(["y", *["aux"] * op.has_aux, *["residuals"] * op.residuals])
        raise RuleError(f"kernel '{op.__name__}': {source} must return ({names})")
    return returned[0], returned[1] if op.has_aux else None, returned[-1] if op.residuals else None


def arranger(op: Op, layout: Layout, rule: Rule) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """A function from all of a `dm_call`'s operands to the rule's positional arguments."""
    trees = layout.arguments, layout.residuals, layout.outputs, layout.arguments, layout.arguments
    ends = list(itertools.accumulate(tree.num_leaves for tree in trees))
    primals, saved, cotangent, tangents, tangents2 = (
        (tree.unflatten, slice(end - tree.num_leaves, end)) for tree, end in zip(trees, ends, strict=True)
    )
    groups = {
        Rule.jvp: [primals, tangents, *[saved] * op.residuals],
        Rule.vjp: [primals, cotangent, *[saved] * op.residuals],
        Rule.hvp: [primals, cotangent, tangents],
        Rule.d2: [primals, tangents, tangents2],
    }.get(rule)
    if op.is_linear and rule is Rule.vjp:
        groups = [cotangent]
    elif groups is None or op.is_linear:
        build, part = tangents if rule is Rule.jvp else primals
        return lambda operands: build(operands[part])
    return lambda operands: tuple([build(operands[part]) for build, part in groups])


def flattener(op: Op, layout: Layout, rule: Rule) -> Callable[[Any], list[Any]]:
    """A function from what a rule returns to its flat results."""
    children = layout.arguments.children()

    def values(returned: Any) -> list[Any]:
        parts = zip(layout.returned, _parts(op, rule.name, returned), strict=True)
        return [leaf for tree, part in parts for leaf in tree.flatten_up_to(part)]

    def per_primal(entries: Any) -> list[Any]:
        if len(children) == 1 and (op.is_linear or not isinstance(entries, tuple | list)):
            entries = (entries,)
        if not isinstance(entries, tuple | list) or len(entries) != len(children):
            raise ValueError(f"expected a tuple with one entry for each of the {len(children)} primals")
        pairs = zip(children, entries, strict=True)
        return [
            x
            for tree, entry in pairs
            for x in ([None] * tree.num_leaves if entry is None else tree.flatten_up_to(entry))
        ]

    def both(returned: Any) -> list[Any]:
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ValueError("expected (value, gradients)")
        return values(returned[0]) + per_primal(returned[1])

    def blocks(rows: Any) -> list[Any]:
        n = layout.arguments.num_leaves
        return [x for row in per_primal(rows) for x in ([None] * n if row is None else per_primal(row))]

    if rule is Rule.value:
        return values if op.has_aux or op.residuals else layout.outputs.flatten_up_to
    special = {Rule.vjp: per_primal, Rule.hvp: per_primal, Rule.value_and_grad: both, Rule.hessian: blocks}
    return special.get(rule, layout.outputs.flatten_up_to)


def flat_rule(op: Op, layout: Layout, rule: Rule, function: Function) -> Callable[[Sequence[Any]], list[Any]]:
    arrange, flatten, options = arranger(op, layout, rule), flattener(op, layout, rule), dict(layout.options)

    def run(operands: Sequence[Any]) -> list[Any]:
        returned = function(*arrange(operands), **options)
        try:
            return flatten(returned)
        except (ValueError, TypeError) as error:
            raise RuleError(
                f"the {rule.name} rule of '{op.__name__}' returned the wrong structure: {error}"
            ) from None

    return run


def mismatch(op: Op, rule: Rule, index: int, value: Any, spec: Spec) -> RuleError:
    found = (
        "None"
        if value is None
        else f"{np.result_type(getattr(value, 'dtype', type(value)))}{list(np.shape(value))}"
    )
    return RuleError(
        f"the {rule.name} rule of '{op.__name__}' gave {found} as result {index}, "
        f"where {spec.dtype}{list(spec.shape)} is needed"
    )


def differentiable(op: Op, layout: Layout) -> Iterator[bool]:
    """For each leaf of the arguments."""
    children, dtypes = layout.arguments.children(), iter(layout.dtypes)
    if outside := [position for position in op.nondiff if not -len(children) <= position < len(children)]:
        raise TypeError(
            f"kernel '{op.__name__}': nondiff has {outside[0]}, but there are {len(children)} arguments"
        )
    fixed = {position % len(children) for position in op.nondiff}
    for position, tree in enumerate(children):
        for dtype in itertools.islice(dtypes, tree.num_leaves):
            yield dtype.kind in "fc" and position not in fixed
