"""Decides, for each operation of a function, how the backward pass gets its inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from dualmode.reversal.custom import Custom
from dualmode.reversal.inverses import RULES
from dualmode.reversal.traced import is_smooth

_MOST_RECOMPUTED = 100  # operations, to get one operation's inputs


class Operation(NamedTuple):
    """An equation over numbered values."""

    eqn: JaxprEqn
    inputs: list[int]
    outputs: list[int]

    def run(self, *args: Any) -> list[jax.Array]:
        primitive = self.eqn.primitive
        results = primitive.bind(*args, **primitive.get_bind_params(self.eqn.params))
        return list(results) if primitive.multiple_results else [results]

    @property
    def custom(self) -> Custom | None:
        passes = getattr(getattr(self.eqn.params.get("call"), "kernel", None), "passes", None)
        whole = isinstance(passes, Custom) and len(self.outputs) == len(passes.function.jaxpr.outvars)
        return (
            passes
            if whole and self.eqn.primitive.name == "dualmode_value" and not self.eqn.params["batch"]
            else None
        )


@dataclass
class Graph:
    """A jaxpr with its nested `jit`s written out."""

    types: list[jax.ShapeDtypeStruct] = field(default_factory=list)
    placements: list[ShapedArray] = field(default_factory=list)
    """Each value's whole type, which on a mesh says where it lies."""
    constants: dict[int, Any] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, jaxpr: Jaxpr) -> "Graph":
        graph = cls()
        graph.inputs = [graph._new(var) for var in (*jaxpr.constvars, *jaxpr.invars)]
        graph.outputs = graph._inline(jaxpr, graph.inputs)
        return graph

    def _new(self, var: Any, *constant: Any) -> int:
        self.constants.update((len(self.types), value) for value in constant)
        self.types.append(jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype))
        self.placements.append(var.aval)
        return len(self.types) - 1

    def _inline(self, jaxpr: Jaxpr, inputs: Sequence[int]) -> list[int]:
        numbers = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

        def read(var: Any) -> int:
            return self._new(var, var.val) if isinstance(var, Literal) else numbers[var]

        for eqn in jaxpr.eqns:
            operands = list(map(read, eqn.invars))
            if eqn.primitive.name == "jit":
                inner = eqn.params["jaxpr"]
                consts = map(self._new, inner.jaxpr.constvars, inner.consts)
                results = self._inline(inner.jaxpr, [*consts, *operands])
            else:
                results = list(map(self._new, eqn.outvars))
                self.operations.append(Operation(eqn, operands, results))
            numbers.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def bytes_of(self, values: Sequence[int]) -> int:
        return sum(math.prod(self.types[v].shape) * self.types[v].dtype.itemsize for v in values)


class Step(NamedTuple):
    """Before an operation is pulled back: rerun some earlier ones, then invert it for what is left."""

    operation: Operation
    recomputed: list[Operation]
    inverted: list[int]
    stored: list[int]
    verified: list[int]
    """Outputs that were rebuilt while the inputs weren't, so that running it again tests them."""


def plan(graph: Graph) -> list[Step]:
    """In the order of the backward pass. Inverting is best, then recomputing, then storing."""
    producer = {
        value: index for index, operation in enumerate(graph.operations) for value in operation.outputs
    }
    known, rebuilt, steps = {*graph.inputs, *graph.constants, *graph.outputs}, set[int](), []
    live = set(graph.outputs)

    def ancestry(values: Sequence[int]) -> list[Operation] | None:
        """The operations that give these values from known ones; None if there are too many."""
        found, waiting = set[int](), list(values)
        while waiting and len(found) <= _MOST_RECOMPUTED:
            if (value := waiting.pop()) not in known and producer[value] not in found:
                found.add(producer[value])
                waiting += graph.operations[producer[value]].inputs
        return (
            [graph.operations[index] for index in sorted(found)] if len(found) <= _MOST_RECOMPUTED else None
        )

    for operation in reversed(graph.operations):
        if live.isdisjoint(operation.outputs):
            continue
        live.update(operation.inputs)
        missing = [v for v in dict.fromkeys(operation.inputs) if v not in known]
        options = []
        if missing and known.issuperset(operation.outputs):
            candidates = [missing, *([v] for v in missing if len(missing) > 1)]
            if (
                operation.custom
            ):  # its rule can't decline, so it gets whatever is cheap, such as sliced weights
                hard = [v for v in missing if (past := ancestry([v])) is None or any(o.custom for o in past)]
                candidates = [hard] if hard else []
            for unknown in candidates:
                rerun = ancestry([v for v in missing if v not in unknown])
                gained = {v for other in rerun or () for v in other.outputs}
                if (
                    rerun is not None
                    and gained.isdisjoint(unknown)
                    and _can_invert(graph, operation, unknown)
                ):
                    options.append(Step(operation, rerun, unknown, [], []))
        if options:
            step = min(options, key=lambda option: len(option.recomputed))
        else:
            rerun, verified = ancestry(missing), [v for v in operation.outputs if v in rebuilt]
            step = Step(operation, rerun or [], [], missing if rerun is None else [], verified)
        known.update(missing, *(other.outputs for other in step.recomputed))
        rebuilt.update(step.inverted)
        steps.append(step)
    return steps


def _can_invert(graph: Graph, operation: Operation, unknown: Sequence[int]) -> bool:
    if not all(is_smooth(graph.types[v]) and operation.inputs.count(v) == 1 for v in unknown):
        return False
    if custom := operation.custom:
        return all(operation.inputs.index(v) >= custom.first for v in unknown)
    if (rule := RULES.get(operation.eqn.primitive)) is None:
        return False

    def attempt(values: dict[int, Any]) -> Any:
        inputs = [
            graph.types[v] if v in unknown else graph.constants.get(v, values[v]) for v in operation.inputs
        ]
        results = rule(inputs, [values[v] for v in operation.outputs], **operation.eqn.params)
        return results and [results[operation.inputs.index(v)] for v in unknown]

    found = jax.eval_shape(attempt, {v: graph.types[v] for v in (*operation.inputs, *operation.outputs)})
    wanted = [(graph.types[v].shape, graph.types[v].dtype) for v in unknown]
    return bool(found) and [(x.shape, x.dtype) for x in found if x is not None] == wanted
