"""A forward and a backward pass in JAX, as a kernel of the contract.

That gives both modes and second order. Second order is forward mode through the backward pass, whichever
composition asks for it, so it keeps that pass's memory. Batching binds the primitive again: inlining the
passes under `vmap` would let reverse mode store every step after all.
"""

import abc
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax

from dualmode.contract import Description, Rule, Signature, Spec, Term
from dualmode.primitives.jax_kernels import TypedKernel
from dualmode.primitives.partial import Arrays, ByIndex, pushed_forward

_RULES = frozenset({Rule.value, Rule.jvp, Rule.vjp, Rule.hvp, Rule.d2})


class Passes(abc.ABC):
    """A function of flat arrays, given as a forward pass and a backward pass of its own.

    `reversible_scan`, `invertible` and `custom_ivjp` each make one, and `apply` does the rest. JAX hashes it
    as part of a primitive's parameters, so two may be equal only if they compute alike.
    """

    @abc.abstractmethod
    def forward(self, *primals: jax.Array) -> tuple[Arrays, Arrays]:
        """The outputs, and the residuals that `backward` needs."""

    @abc.abstractmethod
    def backward(
        self, primals: Arrays, residuals: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> ByIndex:
        """The cotangents of the wanted primals, from those of some outputs."""

    def apply(self, name: str, *primals: jax.Array) -> list[jax.Array]:
        """The outputs, through a kernel that has this name in jaxprs and messages."""
        traced, (outputs, residuals) = jax.make_jaxpr(self.forward, return_shape=True)(*primals)
        specs = Signature(
            outputs=tuple(Spec(x.shape, x.dtype) for x in outputs),
            aux=(),
            residuals=tuple(Spec(x.shape, x.dtype) for x in residuals),
        )
        kernel = PassesKernel(
            name, passes=self, n_primals=len(primals), specs=specs, types=tuple(traced.out_avals)
        )
        return kernel(*primals)


@dataclass(frozen=True)
class PassesKernel(TypedKernel):
    """The kernel whose rules all follow from a pair of passes.

    It exists in JAX only, so it is never registered with the native host.
    """

    passes: Passes = field(kw_only=True)
    n_primals: int = field(kw_only=True)
    specs: Signature = field(kw_only=True)

    @property
    def description(self) -> Description:
        return Description(
            _RULES,
            n_primals=self.n_primals,
            n_outputs=len(self.specs.outputs),
            n_aux=0,
            n_residuals=len(self.specs.residuals),
            nondifferentiable=0,
        )

    def signature(self, primals: Sequence[Spec]) -> Signature:
        return self.specs

    def trace(self, term: Term) -> list[jax.Array]:
        def value(*primals: jax.Array) -> ByIndex:
            outputs, residuals = self.passes.forward(*primals)
            results = [*outputs, *residuals]
            return {i: results[i] for i in term.wanted}

        def pull_saved(*primals: jax.Array) -> ByIndex:
            return self.passes.backward(primals, term.residuals, term.cotangents, term.wanted)

        def pull_afresh(*primals: jax.Array) -> ByIndex:
            _, residuals = self.passes.forward(*primals)
            return self.passes.backward(primals, residuals, term.cotangents, term.wanted)

        rules = {
            Rule.value: value,
            Rule.jvp: pushed_forward(value, term.tangents),
            Rule.vjp: pull_saved,
            Rule.hvp: pushed_forward(pull_afresh, term.tangents),  # the residuals move with the primals
            Rule.d2: pushed_forward(pushed_forward(value, term.tangents), term.tangents2),
        }
        results = rules[term.rule](*term.primals)
        return [results[i] for i in term.wanted]
