"""Decides, for each operation of a function, how the backward pass gets its inputs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax

from dualmode.reversal.graph import Graph, Operation, Value
from dualmode.reversal.hoisting import is_smooth
from dualmode.reversal.inverses import RULES

_MOST_RECOMPUTED = 100  # operations, to get one operation's inputs


class Step(NamedTuple):
    """How the backward pass gets the inputs of one operation, before it pulls cotangents through it."""

    operation: Operation
    recomputed: Sequence[Operation] = ()
    """Earlier operations, to run again first."""
    inverted: Sequence[Value] = ()
    """Inputs that then come from inverting the operation."""
    stored: Sequence[Value] = ()
    """Inputs that the forward pass keeps."""
    verified: Sequence[Value] = ()
    """Outputs that were rebuilt while the inputs weren't, so that running it again tests them."""


def plan(graph: Graph) -> list[Step]:
    """A step for each operation that the outputs depend on, in the order of the backward pass."""
    planner = _Planner(graph)
    live = set(graph.outputs)
    steps = []
    for operation in reversed(graph.operations):
        if not live.isdisjoint(operation.outputs):
            live.update(operation.inputs)
            steps.append(planner.take_step(operation))
    return steps


class _Planner:
    """Follows which values the backward pass will have, as it goes from the last operation to the first."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producer = {
            value: i for i, operation in enumerate(graph.operations) for value in operation.outputs
        }
        self.known = {*graph.inputs, *graph.constants, *graph.outputs}
        self.rebuilt: set[Value] = set()  # the known values that came from an inverse, and may have drifted

    def take_step(self, operation: Operation) -> Step:
        missing = [value for value in dict.fromkeys(operation.inputs) if value not in self.known]
        step = self._best_step(operation, missing)
        self.known.update(missing)
        for earlier in step.recomputed:
            self.known.update(earlier.outputs)
        self.rebuilt.update(step.inverted)
        return step

    def _best_step(self, operation: Operation, missing: list[Value]) -> Step:
        """Inverting is best, then recomputing, then storing."""
        if inversions := list(self._inversions(operation, missing)):
            return min(inversions, key=lambda step: len(step.recomputed))
        verified = [value for value in operation.outputs if value in self.rebuilt]
        recomputed = self._ancestry(missing)
        if recomputed is not None:
            return Step(operation, recomputed=recomputed, verified=verified)
        return Step(operation, stored=missing, verified=verified)

    def _inversions(self, operation: Operation, missing: list[Value]) -> Iterator[Step]:
        """The ways to invert the operation for some missing inputs, after recomputing the others."""
        if not missing or not self.known.issuperset(operation.outputs):
            return
        for unknown in self._candidates(operation, missing):
            recomputed = self._ancestry([value for value in missing if value not in unknown])
            if recomputed is None:
                continue
            gained = {value for earlier in recomputed for value in earlier.outputs}
            if gained.isdisjoint(unknown) and _can_invert(self.graph, operation, unknown):
                yield Step(operation, recomputed=recomputed, inverted=unknown)

    def _candidates(self, operation: Operation, missing: list[Value]) -> list[list[Value]]:
        """The sets of inputs that it is worth asking an inverse for: all that are missing, or any one."""
        if operation.custom:
            # Its rule can't decline, so it is given whatever is cheap, such as sliced weights.
            dear = [value for value in missing if not self._is_cheap(value)]
            return [dear] if dear else []
        if len(missing) == 1:
            return [missing]
        return [missing, *([value] for value in missing)]

    def _is_cheap(self, value: Value) -> bool:
        """Whether it can be recomputed, and with no `custom_ivjp` function."""
        ancestry = self._ancestry([value])
        return ancestry is not None and not any(operation.custom for operation in ancestry)

    def _ancestry(self, values: Sequence[Value]) -> list[Operation] | None:
        """The operations that give these values from known ones, in order; None if there are too many."""
        found: set[int] = set()
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if value in self.known or self.producer[value] in found:
                continue
            found.add(self.producer[value])
            if len(found) > _MOST_RECOMPUTED:
                return None
            waiting += self.graph.operations[self.producer[value]].inputs
        return [self.graph.operations[i] for i in sorted(found)]


def _can_invert(graph: Graph, operation: Operation, unknown: Sequence[Value]) -> bool:
    """Whether the operation's inverse rule gives these inputs, which it finds out by tracing the rule."""
    if not all(is_smooth(graph.types[value]) and operation.inputs.count(value) == 1 for value in unknown):
        return False
    positions = [operation.inputs.index(value) for value in unknown]
    if custom := operation.custom:
        return min(positions) >= custom.first_argument
    rule = RULES.get(operation.eqn.primitive)
    if rule is None:
        return False

    def attempt(traced: dict[Value, jax.Array]) -> list[jax.Array]:
        inputs = [
            graph.types[value] if value in unknown else graph.constants.get(value, traced[value])
            for value in operation.inputs
        ]
        rebuilt = rule(inputs, [traced[value] for value in operation.outputs], **operation.eqn.params)
        return [rebuilt[i] for i in positions] if rebuilt else []

    types = {value: graph.types[value] for value in (*operation.inputs, *operation.outputs)}
    found = [(x.shape, x.dtype) for x in jax.eval_shape(attempt, types) if x is not None]
    return found == [(types[value].shape, types[value].dtype) for value in unknown]
