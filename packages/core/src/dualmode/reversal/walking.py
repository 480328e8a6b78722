"""`invertible`: a backward pass that walks a function in reverse."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import source_info_util

from dualmode.primitives.placement import placed_like
from dualmode.reversal.drift import Guard, OnDrift, worst_of
from dualmode.reversal.inverses import RULES
from dualmode.reversal.planning import Graph, Operation, Step, plan
from dualmode.reversal.traced import Arrays, ByIndex, Passes, as_arrays, hoist, is_smooth, pull_back

_ADVICE = (
    "An inverse rule is wrong, or an operation lost information, as multiplying by 0 or adding a much "
    "larger number does; leave that part outside `invertible`."
)


class Cost(NamedTuple):
    """An operation whose inputs couldn't be had by inverting it."""

    operation: str
    source: str
    how: str
    """ "stored" from the forward pass, or "recomputed" in the backward one."""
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
        self, function: Callable[..., Any], *, rtol: float | None = None, on_drift: OnDrift = "raise"
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.guard = function, Guard(rtol, on_drift, _ADVICE)

    def __call__(self, *args: Any, **static: Any) -> Any:
        walk, primals, tree = self._trace(args, static)
        return tree.unflatten(walk("invertible", *primals))

    def explain(self, *args: Any, **static: Any) -> list[Cost]:
        """The operations that cost memory at these arguments, the dearest first."""
        walk, costs = self._trace(args, static)[0], []
        for step in walk.steps:
            values = step.stored or [v for other in step.recomputed for v in other.outputs]
            if values and not step.inverted:
                eqn, how = step.operation.eqn, "stored" if step.stored else "recomputed"
                costs.append(
                    Cost(
                        eqn.primitive.name,
                        source_info_util.summarize(eqn.source_info),
                        how,
                        walk.graph.bytes_of(values),
                    )
                )
        return sorted(costs, key=lambda cost: -cost.bytes)

    def _trace(self, args: Any, static: dict[str, Any]) -> tuple["_Walk", list[Any], Any]:
        args = as_arrays(args)
        program, consts, shapes = hoist(functools.partial(self.function, **static), *args)
        graph = Graph.of(program.jaxpr)
        return (
            _Walk(graph, plan(graph), self.guard),
            [*consts, *jax.tree.leaves(args)],
            jax.tree.structure(shapes),
        )


def _run(operations: Sequence[Operation], values: dict[int, Any]) -> None:
    for operation in operations:
        for value, result in zip(
            operation.outputs, operation.run(*(values[v] for v in operation.inputs)), strict=True
        ):
            values.setdefault(value, result)


@dataclass(frozen=True, eq=False)
class _Walk(Passes):
    graph: Graph
    steps: list[Step]
    guard: Guard

    @property
    def saved(self) -> list[int]:
        return [*self.graph.outputs, *(v for step in self.steps for v in step.stored)]

    def forward(self, *primals: jax.Array) -> tuple[Arrays, Arrays]:
        values = self.graph.constants | dict(zip(self.graph.inputs, primals, strict=True))
        _run(self.graph.operations, values)
        saved = [jnp.asarray(values[v], self.graph.types[v].dtype) for v in self.saved]
        return saved[: len(self.graph.outputs)], saved

    def backward(
        self, primals: Arrays, residuals: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> ByIndex:
        graph = self.graph
        values = (
            dict(zip([*self.saved, *graph.inputs], [*residuals, *primals], strict=True)) | graph.constants
        )
        moving = {graph.inputs[i] for i in wanted}
        for operation in graph.operations:
            if not moving.isdisjoint(operation.inputs):
                moving.update(v for v in operation.outputs if is_smooth(graph.types[v]))

        largest = worst_of([y for y in residuals if is_smooth(y)])
        totals: dict[int, jax.Array] = {}
        drifts: list[jax.Array] = []

        def add(value: int, cotangent: jax.Array) -> None:
            if value in moving:
                cotangent = placed_like(cotangent, graph.placements[value])
                totals[value] = totals[value] + cotangent if value in totals else cotangent

        for i, cotangent in cotangents.items():
            add(graph.outputs[i], cotangent)
        for step in self.steps:
            operation = step.operation
            weights = {i: totals.pop(v) for i, v in enumerate(operation.outputs) if v in totals}
            pulled = [i for i, v in enumerate(operation.inputs) if v in moving and weights]
            for i, cotangent in self._undo(step, values, weights, pulled).items():
                add(operation.inputs[i], cotangent)
            if step.verified:
                again = dict(
                    zip(operation.outputs, operation.run(*(values[v] for v in operation.inputs)), strict=True)
                )
                true, rebuilt = [again[v] for v in step.verified], [values[v] for v in step.verified]
                # Values only: an intermediate's true tangent can be 0, which leaves rounding no scale.
                compared = jax.lax.stop_gradient((rebuilt, true, [largest] * len(true)))
                drifts.append(self.guard.measure(*compared))
        found = {i: totals.get(graph.inputs[i], jnp.zeros_like(primals[i])) for i in wanted}
        return self.guard.enforce(worst_of(drifts), found) if drifts else found

    def _undo(self, step: Step, values: dict[int, Any], weights: ByIndex, pulled: Sequence[int]) -> ByIndex:
        """Puts the operation's inputs into `values`, and returns the cotangents of some."""
        operation = step.operation
        _run(step.recomputed, values)
        if step.inverted:
            inputs = [self.graph.types[v] if v in step.inverted else values[v] for v in operation.inputs]
            outputs, cotangents = [values[v] for v in operation.outputs], None
            if custom := operation.custom:
                rebuilt, cotangents = custom.undo(inputs, outputs, weights, pulled)
            else:
                rebuilt = RULES[operation.eqn.primitive](inputs, outputs, **operation.eqn.params) or ()
            for value in step.inverted:
                values[value] = placed_like(
                    rebuilt[operation.inputs.index(value)], self.graph.placements[value]
                )
            if cotangents is not None:
                return cotangents
        return (
            pull_back(operation.run, [values[v] for v in operation.inputs], pulled, weights) if pulled else {}
        )
