"""The rules that a kernel in JAX lacks, from the nearest of those that its author gave.

    jvp, vjp    each is the other's transpose; with neither, they differentiate the value
    hvp         the transpose of d2; or else the derivative of value_and_grad or of vjp
    d2          the derivative of jvp

A given rule is never passed over for the value's own derivative, which may be wrong, as a bisection's is.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TypeAlias

import jax
import jax.numpy as jnp

from dualmode.authoring.definition import Definition
from dualmode.authoring.second_differences import STEPS, best_slope, unit_of
from dualmode.contract import MissingRuleError, Rule, Spec, Term, is_inexact
from dualmode.primitives import bind
from dualmode.primitives.partial import Arrays, ByIndex, pull_back, pushed_forward

Trace: TypeAlias = Callable[[Term], Arrays]
"""Runs any rule of the kernel, whether it is given or derived."""


def derived_rules(definition: Definition) -> set[Rule]:
    """The rules that the kernel has although its author didn't write them."""
    given = definition.rules.keys()
    derived = {Rule.hvp} if definition.differences else set()
    if definition.backend != "jax" or definition.is_linear:
        # `jax.hessian` pushes tangents through the value too, so differences would be of little use without.
        needs_jvp = definition.differences and not given & {Rule.jvp, Rule.value_and_grad}
        return derived | {Rule.jvp} if needs_jvp else derived
    if Rule.value_and_grad not in given:
        derived |= {Rule.jvp, Rule.vjp}
    if not (definition.differences or given & {Rule.hvp, Rule.hessian}):
        derived |= {Rule.hvp} if Rule.value_and_grad in given else {Rule.hvp, Rule.d2}
    return derived - given


def derive(definition: Definition, trace: Trace, term: Term) -> list[jax.Array]:
    """The wanted results of one of the `derived_rules`."""
    try:
        results = _Derivation(definition.rules.keys(), trace).of(term, definition.differences)
    except (NotImplementedError, TypeError, ValueError) as error:  # as JAX says that it has no derivative
        raise MissingRuleError(
            f"kernel '{term.kernel.label}' has no '{term.rule.name}' rule, and JAX can't derive one from "
            f"those that it has; add one where the kernel is defined. JAX says: {error}"
        ) from error
    return [results[i] for i in term.wanted]


class _Derivation:
    """Computes a missing rule from the given ones, as the module's table says."""

    def __init__(self, given: Collection[Rule], trace: Trace) -> None:
        self.given = given
        self.trace = trace

    def of(self, term: Term, by_differences: bool) -> ByIndex:
        match term.rule:
            case Rule.jvp if Rule.vjp in self.given:
                return self._by_transposing(term, "tangents")
            case Rule.vjp if Rule.jvp in self.given:
                return self._by_transposing(term, "cotangents")
            case Rule.jvp:
                return pushed_forward(self._value(term, term.wanted), term.tangents)(*term.primals)
            case Rule.vjp:
                value = self._value(term, term.cotangents)
                return pull_back(value, term.primals, term.wanted, term.cotangents)
            case Rule.hvp if by_differences:
                return _differenced(self._gradient(term), term)
            case Rule.hvp if Rule.d2 in self.given:
                return self._by_transposing(term, "cotangents")
            case Rule.hvp:
                return pushed_forward(self._gradient(term), term.tangents)(*term.primals)
            case _:  # d2
                slope = self._afresh(replace(term, rule=Rule.jvp, tangents2={}))
                return pushed_forward(slope, term.tangents2)(*term.primals)

    def _run(self, term: Term) -> ByIndex:
        return dict(zip(term.wanted, self.trace(term), strict=True))

    def _value(self, term: Term, outputs: Collection[int]) -> Callable[..., ByIndex]:
        return lambda *primals: self._run(Term(term.kernel, Rule.value, tuple(sorted(outputs)), primals))

    def _by_transposing(self, term: Term, group: str) -> ByIndex:
        """The term is the transpose of its own transpose in this group, which is a given rule."""
        weights: Mapping[int, jax.Array] = getattr(term, group)
        specs = term.call.result_specs([Spec(x.shape, x.dtype) for x in term.primals])

        def transpose(*operands: jax.Array) -> ByIndex:
            return self._run(term.transposed(group, weights, dict(zip(term.wanted, operands, strict=True))))

        pulled = pull_back(transpose, [jnp.zeros(*spec) for spec in specs], range(len(specs)), weights)
        return {index: pulled[place] for place, index in enumerate(term.wanted)}

    def _gradient(self, hvp: Term) -> Callable[..., ByIndex]:
        """The function of the primals whose derivative an hvp is."""
        if Rule.value_and_grad not in self.given:
            return self._afresh(replace(hvp, rule=Rule.vjp, tangents={}))
        wanted = tuple(hvp.call.n_values + i for i in hvp.wanted)

        def weighted(*primals: jax.Array) -> ByIndex:
            slopes = self.trace(Term(hvp.kernel, Rule.value_and_grad, wanted, primals))
            return {
                i: (hvp.cotangents[0] * x).astype(x.dtype) for i, x in zip(hvp.wanted, slopes, strict=True)
            }

        return weighted

    def _afresh(self, term: Term) -> Callable[..., ByIndex]:
        """A jvp or vjp as a function of the primals alone, so that its residuals move with them."""

        def at(*primals: jax.Array) -> ByIndex:
            moved = replace(term, primals=primals)
            return self._run(replace(moved, residuals=self._residuals(moved)))

        return at

    def _residuals(self, term: Term) -> tuple[jax.Array, ...]:
        """The residuals that a term reads, computed at its primals.

        One that is an output, as a saved solution often is, gets the kernel's own derivative.
        """
        saving = term.saving()
        if not saving.wanted:
            return ()
        outputs = range(term.kernel.description.n_outputs)
        values = self._run(replace(saving, wanted=(*outputs, *saving.wanted)))

        def residual(index: int) -> jax.Array:
            for output in outputs:
                if values[index] is values[output] and is_inexact(values[output].dtype):
                    return bind(replace(saving, wanted=(output,)))[output]
            return values[index]

        return tuple(map(residual, saving.wanted))


def _differenced(gradient: Callable[..., ByIndex], term: Term) -> ByIndex:
    """An hvp from differences of the gradient, in JAX."""
    unit = unit_of(term.primals, term.tangents, jnp)

    def at(step: jax.Array) -> ByIndex:
        moves = {i: (step * unit * tangent).astype(tangent.dtype) for i, tangent in term.tangents.items()}
        return gradient(*(x + moves[i] if i in moves else x for i, x in enumerate(term.primals)))

    return best_slope(jax.lax.map(at, jnp.asarray(STEPS)), unit, jnp)
