"""A forward and a backward pass in JAX, as a kernel of the contract.

That gives both modes and second order. Second order is forward mode through the backward pass, whichever
composition asks for it, so it keeps that pass's memory. Batching binds the primitive again: inlining the
passes under `vmap` would let reverse mode store every step after all.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr

from dualmode.contract import Rule, Signature, Spec, Term
from dualmode.contract.kernel import Description
from dualmode.primitives.jax_kernels import TypedKernel
from dualmode.primitives.placement import placed_like

Arrays = Sequence[jax.Array]
ByIndex = Mapping[int, jax.Array]


class Program(NamedTuple):
    """A traced function of flat arrays. What it closed over are operands, so those get derivatives too."""

    jaxpr: Jaxpr
    n_consts: int

    def __call__(self, consts: Arrays, *args: Any) -> list[jax.Array]:
        return jax.core.eval_jaxpr(self.jaxpr, list(consts), *args)


def hoist(f: Callable[..., Any], *args: Any) -> tuple[Program, list[Any], Any]:
    """The program, the values that it closed over, and the shapes of its result."""
    closed, shapes = jax.make_jaxpr(f, return_shape=True)(*args)
    return Program(closed.jaxpr, len(closed.consts)), list(closed.consts), shapes


def as_arrays(tree: Any) -> Any:
    """With no weak types, which would change between a step's input and its output."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), tree)


def is_smooth(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def pull_back(
    f: Callable[..., Arrays], args: Arrays, wanted: Sequence[int], cotangents: ByIndex
) -> dict[int, jax.Array]:
    """The cotangents of some arguments, from those of some results."""

    def weighted(moving: ByIndex) -> ByIndex:
        results = f(*(moving.get(i, x) for i, x in enumerate(args)))
        return {i: results[i] for i in cotangents}

    results, pull = jax.vjp(weighted, {i: args[i] for i in wanted})
    return pull({i: placed_like(cotangent, results[i]) for i, cotangent in cotangents.items()})[0]


class Passes:
    """It is compared by identity."""

    def forward(self, *primals: jax.Array) -> tuple[Arrays, Arrays]:
        """The outputs and the residuals."""
        raise NotImplementedError

    def backward(
        self, primals: Arrays, residuals: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> ByIndex:
        raise NotImplementedError

    def __call__(self, name: str, *primals: Any) -> list[jax.Array]:
        traced, shapes = jax.make_jaxpr(self.forward, return_shape=True)(*primals)
        outputs, residuals = (tuple(Spec(x.shape, x.dtype) for x in part) for part in shapes)
        kernel = TracedKernel(
            name,
            passes=self,
            n_primals=len(primals),
            specs=Signature(outputs, (), residuals),
            types=tuple(traced.out_avals),
        )
        return kernel(*primals)


@dataclass(frozen=True)
class TracedKernel(TypedKernel):
    """It exists in JAX only, so it is never registered with the native host."""

    passes: Passes = field(kw_only=True)
    n_primals: int = field(kw_only=True)
    specs: Signature = field(kw_only=True)

    @property
    def description(self) -> Description:
        rules = frozenset({Rule.value, Rule.jvp, Rule.vjp, Rule.hvp, Rule.d2})
        return Description(rules, self.n_primals, len(self.specs.outputs), 0, len(self.specs.residuals), 0)

    def signature(self, primals: Sequence[Spec]) -> Signature:
        return self.specs

    def trace(self, term: Term) -> list[Any]:
        def value(*primals: jax.Array) -> ByIndex:
            outputs = self.passes.forward(*primals)[0]
            return {i: outputs[i] for i in term.wanted}

        def pull(*primals: jax.Array) -> ByIndex:
            residuals = term.residuals if term.rule is Rule.vjp else self.passes.forward(*primals)[1]
            return self.passes.backward(primals, residuals, term.cotangents, term.wanted)

        def along(f: Callable[..., Any], tangents: ByIndex) -> Callable[..., Any]:
            def pushed(*primals: jax.Array) -> Any:
                def moved(moving: ByIndex) -> Any:
                    return f(*(moving.get(i, x) for i, x in enumerate(primals)))

                return jax.jvp(moved, ({i: primals[i] for i in tangents},), (dict(tangents),))[1]

            return pushed

        rules: dict[Rule, Callable[..., Any]] = {
            Rule.value: lambda *primals: [x for part in self.passes.forward(*primals) for x in part],
            Rule.jvp: along(value, term.tangents),
            Rule.vjp: pull,
            Rule.hvp: along(pull, term.tangents),
            Rule.d2: along(along(value, term.tangents), term.tangents2),
        }
        results = rules[term.rule](*term.primals)
        return [results[i] for i in term.wanted]
