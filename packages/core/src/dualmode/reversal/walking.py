"""`invertible`: a backward pass that walks a function in reverse."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.extend import source_info_util

from dualmode.arrays import PyTree, TreeDef
from dualmode.primitives.partial import Arrays, ByIndex, pull_back
from dualmode.primitives.placement import placed_like
from dualmode.reversal.drift import Guard, OnDrift, worst_of
from dualmode.reversal.graph import Graph, Operation, Value
from dualmode.reversal.hoisting import as_arrays, hoist, is_smooth
from dualmode.reversal.inverses import RULES
from dualmode.reversal.passes import Passes
from dualmode.reversal.planning import Step, plan

Known: TypeAlias = dict[Value, jax.Array]
"""The arrays that a pass has so far."""

_ADVICE = (
    "An inverse rule is wrong, or an operation lost information, as multiplying by 0 or adding a much "
    "larger number does; leave that part outside `invertible`."
)


class Cost(NamedTuple):
    """An operation whose inputs couldn't be had by inverting it."""

    operation: str
    source: str
    how: str
    """Either "stored" from the forward pass, or "recomputed" in the backward one."""
    bytes: int


class invertible:
    """Wraps a function, so that its backward pass rebuilds intermediate values instead of storing them.

    What can't be inverted is recomputed or stored, and `explain` lists that. `rtol` and `on_drift` are as
    in `reversible_scan`.

    >>> f = invertible(lambda x: jnp.sin(jnp.exp(2 * x + 1)))
    >>> [(cost.operation, cost.how) for cost in f.explain(jnp.ones(3))]
    [('sin', 'recomputed')]
    """

    def __init__(
        self, function: Callable[..., PyTree], *, rtol: float | None = None, on_drift: OnDrift = "raise"
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.guard = Guard(rtol, on_drift, _ADVICE)

    def __call__(self, *args: PyTree, **static: object) -> PyTree:
        passes, primals, tree = self._trace(args, static)
        return tree.unflatten(passes.apply("invertible", *primals))

    def explain(self, *args: PyTree, **static: object) -> list[Cost]:
        """The operations that cost memory at these arguments, the dearest first."""
        passes, _, _ = self._trace(args, static)
        costly = [step for step in passes.steps if not step.inverted and (step.stored or step.recomputed)]
        costs = [_cost(passes.graph, step) for step in costly]
        return sorted(costs, key=lambda cost: cost.bytes, reverse=True)

    def _trace(self, args: PyTree, static: dict[str, object]) -> tuple["_WalkPasses", Arrays, TreeDef]:
        """The passes for these arguments, their primals, and the structure of the result."""
        args = as_arrays(args)
        hoisted, consts, shapes = hoist(functools.partial(self.function, **static), *args)
        graph = Graph.of(hoisted.jaxpr)
        passes = _WalkPasses(graph, plan(graph), self.guard, (hoisted, *RULES.items()))
        return passes, [*consts, *jax.tree.leaves(args)], jax.tree.structure(shapes)


def _cost(graph: Graph, step: Step) -> Cost:
    eqn = step.operation.eqn
    source = source_info_util.summarize(eqn.source_info)
    if step.stored:
        return Cost(eqn.primitive.name, source, "stored", graph.bytes_of(step.stored))
    recomputed = [value for earlier in step.recomputed for value in earlier.outputs]
    return Cost(eqn.primitive.name, source, "recomputed", graph.bytes_of(recomputed))


def _outputs_of(operation: Operation, known: Known) -> Known:
    results = operation.run(*(known[value] for value in operation.inputs))
    return dict(zip(operation.outputs, results, strict=True))


def _run(operations: Sequence[Operation], known: Known) -> None:
    """Adds the operations' outputs to `known`. Those that it has already stay as they are."""
    for operation in operations:
        for value, array in _outputs_of(operation, known).items():
            known.setdefault(value, array)


@dataclass(frozen=True)
class _WalkPasses(Passes):
    """The passes of an `invertible` function: its graph forwards, and the planned steps backwards."""

    graph: Graph = field(compare=False)
    steps: list[Step] = field(compare=False)
    guard: Guard
    origin: Hashable
    """The function and the inverse rules, which decide the graph and the steps."""

    @property
    def saved(self) -> list[Value]:
        """The residuals: the outputs, and whatever the plan stores."""
        return [*self.graph.outputs, *(value for step in self.steps for value in step.stored)]

    def forward(self, *primals: jax.Array) -> tuple[Arrays, Arrays]:
        known = self.graph.constants | dict(zip(self.graph.inputs, primals, strict=True))
        _run(self.graph.operations, known)
        saved = [jnp.asarray(known[value], self.graph.types[value].dtype) for value in self.saved]
        return saved[: len(self.graph.outputs)], saved

    def backward(
        self, primals: Arrays, residuals: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> ByIndex:
        graph = self.graph
        known = dict(zip(self.saved, residuals, strict=True))
        known.update(zip(graph.inputs, primals, strict=True))
        known.update(graph.constants)
        moving = self._moving(wanted)
        largest = worst_of([y for y in residuals if is_smooth(y)])
        totals: dict[Value, jax.Array] = {}
        drifts: list[jax.Array] = []

        def add(value: Value, cotangent: jax.Array) -> None:
            if value in moving:
                cotangent = placed_like(cotangent, graph.placements[value])
                totals[value] = totals[value] + cotangent if value in totals else cotangent

        for i, cotangent in cotangents.items():
            add(graph.outputs[i], cotangent)
        for step in self.steps:
            operation = step.operation
            weights = {i: totals.pop(value) for i, value in enumerate(operation.outputs) if value in totals}
            positions = [i for i, value in enumerate(operation.inputs) if value in moving] if weights else []
            for i, cotangent in self._undo(step, known, weights, positions).items():
                add(operation.inputs[i], cotangent)
            if step.verified:
                drifts.append(self._drift(step, known, largest))
        pulled = {i: totals.get(graph.inputs[i], jnp.zeros_like(primals[i])) for i in wanted}
        return self.guard.enforce(worst_of(drifts), pulled) if drifts else pulled

    def _moving(self, wanted: Sequence[int]) -> set[Value]:
        """The values that depend smoothly on the wanted primals. Only these need cotangents."""
        moving = {self.graph.inputs[i] for i in wanted}
        for operation in self.graph.operations:
            if not moving.isdisjoint(operation.inputs):
                moving.update(value for value in operation.outputs if is_smooth(self.graph.types[value]))
        return moving

    def _undo(self, step: Step, known: Known, weights: ByIndex, positions: Sequence[int]) -> ByIndex:
        """Adds the operation's inputs to `known`, and returns the cotangents of those at `positions`."""
        operation = step.operation
        _run(step.recomputed, known)
        if step.inverted:
            inputs = [
                self.graph.types[value] if value in step.inverted else known[value]
                for value in operation.inputs
            ]
            outputs = [known[value] for value in operation.outputs]
            if custom := operation.custom:  # its one rule gives the cotangents too
                rebuilt, pulled = custom.undo(inputs, outputs, weights, positions)
                known.update(self._inverted(step, rebuilt))
                return pulled
            by_rule = RULES[operation.eqn.primitive](inputs, outputs, **operation.eqn.params)
            assert by_rule is not None, "the rule accepted these inputs when the step was planned"
            known.update(self._inverted(step, by_rule))
        if not positions:
            return {}
        return pull_back(operation.run, [known[value] for value in operation.inputs], positions, weights)

    def _inverted(self, step: Step, inputs: Arrays) -> Known:
        """Of the inputs that an inverse gave, the ones that the step asked for."""
        return {
            value: placed_like(inputs[step.operation.inputs.index(value)], self.graph.placements[value])
            for value in step.inverted
        }

    def _drift(self, step: Step, known: Known, largest: jax.Array) -> jax.Array:
        """Runs the operation again, and measures how far its rebuilt outputs are from what it gives."""
        again = _outputs_of(step.operation, known)
        rebuilt = [known[value] for value in step.verified]
        true = [again[value] for value in step.verified]
        # Values only: an intermediate's true tangent can be 0, which leaves rounding no scale.
        compared = jax.lax.stop_gradient((rebuilt, true, [largest] * len(true)))
        return self.guard.measure(*compared)
