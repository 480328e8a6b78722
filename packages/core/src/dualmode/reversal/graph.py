"""A traced function as a flat list of operations on numbered values, which can be run in any order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, cast

import jax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from dualmode.contract import Rule
from dualmode.primitives import PRIMITIVES
from dualmode.reversal.custom import CustomPasses
from dualmode.reversal.passes import PassesKernel

Value: TypeAlias = int
"""The number of an array in a `Graph`."""


class Operation(NamedTuple):
    """An equation of a jaxpr, with the values that it reads and gives."""

    eqn: JaxprEqn
    inputs: list[Value]
    outputs: list[Value]

    def run(self, *args: jax.Array) -> list[jax.Array]:
        primitive = self.eqn.primitive
        results = primitive.bind(*args, **primitive.get_bind_params(self.eqn.params))
        return list(results) if primitive.multiple_results else [results]

    @property
    def custom(self) -> CustomPasses | None:
        """Its passes, if it calls a `custom_ivjp` function at one point, for all of the outputs."""
        if self.eqn.primitive is not PRIMITIVES[Rule.value] or self.eqn.params["batch"]:
            return None
        kernel = self.eqn.params["call"].kernel
        if not (isinstance(kernel, PassesKernel) and isinstance(kernel.passes, CustomPasses)):
            return None
        return kernel.passes if len(self.outputs) == kernel.description.n_outputs else None


@dataclass
class Graph:
    """A jaxpr with its nested `jit`s written out."""

    types: list[jax.ShapeDtypeStruct] = field(default_factory=list)
    """Each value's shape and dtype."""
    placements: list[ShapedArray] = field(default_factory=list)
    """Each value's whole type, which on a mesh says where it lies."""
    constants: dict[Value, jax.Array] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    @classmethod
    def of(cls, jaxpr: Jaxpr) -> "Graph":
        graph = cls()
        graph.inputs = [graph._add_value(var) for var in (*jaxpr.constvars, *jaxpr.invars)]
        graph.outputs = graph._inline(jaxpr, graph.inputs)
        return graph

    def bytes_of(self, values: Sequence[Value]) -> int:
        types = [self.types[value] for value in values]
        return sum(math.prod(x.shape) * x.dtype.itemsize for x in types)

    def _add_value(self, var: Var | Literal) -> Value:
        aval = cast(ShapedArray, var.aval)
        self.types.append(jax.ShapeDtypeStruct(aval.shape, aval.dtype))
        self.placements.append(aval)
        return len(self.types) - 1

    def _add_constant(self, var: Var | Literal, constant: jax.Array) -> Value:
        value = self._add_value(var)
        self.constants[value] = constant
        return value

    def _inline(self, jaxpr: Jaxpr, inputs: Sequence[Value]) -> list[Value]:
        """Appends the jaxpr's operations, and returns its outputs."""
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

        def read(var: Var | Literal) -> Value:
            return self._add_constant(var, var.val) if isinstance(var, Literal) else values[var]

        for eqn in jaxpr.eqns:
            operands = [read(var) for var in eqn.invars]
            if eqn.primitive.name == "jit":
                inner = eqn.params["jaxpr"]
                consts = map(self._add_constant, inner.jaxpr.constvars, inner.consts)
                results = self._inline(inner.jaxpr, [*consts, *operands])
            else:
                results = [self._add_value(var) for var in eqn.outvars]
                self.operations.append(Operation(eqn, operands, results))
            values.update(zip(eqn.outvars, results, strict=True))
        return [read(var) for var in jaxpr.outvars]
