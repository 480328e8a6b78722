"""An op for one layout of arguments, which is a `Kernel` of the contract."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp

from dualmode.authoring.bridge import Bridge
from dualmode.authoring.definition import Op, kernel
from dualmode.authoring.layout import Layout, describe, flat_rule, mismatch
from dualmode.authoring.naming import claim_name
from dualmode.contract import Kernel, Rule, Spec, Term, frontend_for

_instances: dict[tuple[str, Layout, tuple[type, ...]], "Instance"] = {}
_lock = threading.RLock()


@dataclass(frozen=True)
class Instance(Kernel):
    bridge: Bridge = field(kw_only=True, compare=False, repr=False)

    @property
    def label(self) -> str:
        return self.bridge.op.__name__

    @property
    def calls_jax(self) -> bool:
        return self.bridge.op.backend == "jax"

    @property
    def is_linear(self) -> bool:
        return self.bridge.op.is_linear

    def prepare(self, rule: Rule) -> None:
        self.bridge.compile(self.name, rule)
        if rule is Rule.hvp:
            self.bridge.compile(self.name, Rule.hessian)

    def inverter(self, primals: Sequence[Any]) -> Callable[..., list[Any]] | None:
        return _inverter(self, tuple(primals)) if self.bridge.op.inverse else None

    def trace(self, term: Term) -> list[Any]:
        op, layout, call = self.bridge.op, self.bridge.layout, term.call.runnable()
        if not self.has(call.rule):
            return self._hvp_from_hessian(term)
        specs = [Spec(x.shape, x.dtype) for x in term.primals]
        outputs = self.signature(specs).outputs

        def filled(given: Mapping[int, Any], like: Sequence[Spec], smooth: Sequence[bool]) -> list[Any]:
            return [
                given[i] if i in given else jnp.zeros(*spec) if smooth[i] else None
                for i, spec in enumerate(like)
            ]

        moving = [self.is_differentiable(i, spec.dtype) for i, spec in enumerate(specs)]
        operands = [
            *term.primals,
            *(term.residuals or [None] * self.description.n_residuals),
            *filled(term.cotangents, outputs, [spec.dtype.kind in "fc" for spec in outputs]),
            *filled(term.tangents, specs, moving),
            *filled(term.tangents2, specs, moving),
        ]
        results, checked = flat_rule(op, layout, call.rule, op.rules[call.rule])(operands), []
        for index, spec in zip(call.wanted, call.result_specs(specs), strict=True):
            value = None if results[index] is None else jnp.asarray(results[index])
            if value is not None and value.weak_type:
                value = value.astype(jnp.result_type(value, spec.dtype))
            if value is not None and layout.casts and value.dtype.kind == spec.dtype.kind:
                value = value.astype(spec.dtype)
            if value is None or (value.shape, value.dtype) != spec:
                raise mismatch(op, call.rule, index, value, spec)
            checked.append(value)
        return checked

    def _hvp_from_hessian(self, term: Term) -> list[Any]:
        n = len(term.primals)
        wanted = tuple(i * n + j for i in sorted(term.tangents) for j in term.wanted)
        blocks = dict(zip(wanted, self.trace(Term(self, Rule.hessian, wanted, term.primals)), strict=True))
        rows = (
            [jnp.tensordot(t, blocks[i * n + j], t.ndim) for i, t in term.tangents.items()]
            for j in term.wanted
        )
        return [
            (term.cotangents[0] * sum(row)).astype(term.primals[j].dtype)
            for j, row in zip(term.wanted, rows, strict=True)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return instance, (self.bridge.op, self.bridge.layout)


@functools.cache
def _inverter(forward: Instance, primals: tuple[Any, ...]) -> Callable[..., list[Any]]:
    op, layout = forward.bridge.op, forward.bridge.layout
    shapes = layout.arguments.unflatten(primals)
    inverse = kernel(op.inverse, out=lambda *_, **__: shapes, backend=op.backend, thread_safe=op.thread_safe)
    inverse = replace(inverse, owner=op.token)
    # The backward pass is itself differentiated for second order, so the inverse needs a derivative.
    # That is J⁻¹, which only a JAX inverse has.
    function = op.inverse if op.backend == "jax" and op.inverse else inverse
    return lambda *outputs: jax.tree.leaves(
        function(layout.outputs.unflatten(outputs), **dict(layout.options))
    )


def instance(op: Op, layout: Layout) -> Instance:
    key = op.token, layout, tuple(type(value) for _, value in layout.options)  # because 1 == 1.0 == True
    with _lock:
        if key not in _instances:
            bridge, name = Bridge(op, layout), claim_name(op, layout)
            bridge.register(name)
            _instances[key] = Instance(name, bridge=bridge)
        return _instances[key]


def apply(op: Op, args: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    leaves, arguments = jax.tree.flatten(args)
    if not leaves:
        raise TypeError(f"kernel '{op.__name__}' needs at least one array as a positional argument")
    for name, value in options.items():
        if isinstance(value, jax.Array) or type(value).__hash__ is None:
            raise TypeError(
                f"keywords are static options, and {name}= is not hashable; pass arrays by position"
            )
    frontend, static = frontend_for(*leaves), tuple(sorted(options.items()))
    primals = list(map(frontend.as_float if op.is_linear else frontend.as_array, leaves))
    settled, wide = frontend.settle_weak(primals), frontend.is_wide()
    primals, casts = settled or primals, settled is not None or not wide
    layout, _ = frontend.with_specs(
        lambda specs: describe(op, arguments, static, wide, casts, specs), primals
    )
    results, n = instance(op, layout)(*primals), layout.outputs.num_leaves
    value = layout.outputs.unflatten(results[:n])
    return (value, layout.aux.unflatten(results[n:])) if op.has_aux else value
