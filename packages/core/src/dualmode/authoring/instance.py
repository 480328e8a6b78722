"""A user's definition at one layout of arguments, which is a `Kernel` of the contract."""

import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from dualmode.arrays import PyTree
from dualmode.authoring.bridge import Bridge
from dualmode.authoring.definition import Definition
from dualmode.authoring.derivation import derive, derived_rules
from dualmode.authoring.flattening import flat_rule, mismatch
from dualmode.authoring.layout import Invocation, Layout, describe
from dualmode.authoring.naming import claim_name
from dualmode.contract import Call, Kernel, Rule, Spec, Term, frontend_for, is_inexact
from dualmode.primitives.jax_kernels import JaxKernel
from dualmode.primitives.partial import ByIndex

_instances: dict[tuple[str, Layout, tuple[type, ...]], "Instance"] = {}
_lock = threading.RLock()


@dataclass(frozen=True)
class Instance(Kernel):
    """A kernel whose rules are a user's Python functions. Native callers reach them through its bridge."""

    bridge: Bridge = field(kw_only=True, compare=False, repr=False)

    @property
    def label(self) -> str:
        return self.bridge.definition.__name__

    @property
    def is_linear(self) -> bool:
        return self.bridge.definition.is_linear

    @property
    def derived(self) -> frozenset[Rule]:
        return frozenset(derived_rules(self.bridge.definition))

    def prepare(self, rule: Rule) -> None:
        self.bridge.compile(self.name, rule)
        if rule is Rule.hvp:  # which the host may take from the dense Hessian
            self.bridge.compile(self.name, Rule.hessian)

    def inverter(self, primals: Sequence[Spec]) -> Callable[..., list[jax.Array]] | None:
        return _inverter(self, tuple(primals))

    def __reduce__(self) -> tuple[object, ...]:
        return instance, (self.bridge.definition, self.bridge.layout)


class JaxInstance(Instance, JaxKernel):
    """An instance with the "jax" back end, whose rules JAX traces with no call of the host."""

    def trace(self, term: Term) -> list[jax.Array]:
        call = term.call.runnable()
        if not self.has(call.rule):
            return self._hvp_from_hessian(term)
        definition = self.bridge.definition
        if call.rule not in definition.rules:
            return derive(definition, self.trace, term)
        specs = [Spec(x.shape, x.dtype) for x in term.primals]
        run = flat_rule(definition, self.bridge.layout, call.rule, definition.rules[call.rule])
        results = run(self._all_operands(term, specs))
        return [
            self._conform(call, index, results[index], spec)
            for index, spec in zip(call.wanted, call.result_specs(specs), strict=True)
        ]

    def _all_operands(self, term: Term, primals: Sequence[Spec]) -> list[jax.Array | None]:
        """Every slot of a `dm_call`: zeros for what the term leaves out, and None where no derivative is."""

        def filled(given: ByIndex, specs: Sequence[Spec], smooth: Sequence[bool]) -> list[jax.Array | None]:
            zeros = {i: jnp.zeros(*spec) for i, spec in enumerate(specs) if smooth[i] and i not in given}
            return [given.get(i, zeros.get(i)) for i in range(len(specs))]

        outputs = self.signature(primals).outputs
        smooth_outputs = [is_inexact(spec.dtype) for spec in outputs]
        smooth_primals = [self.is_differentiable(i, spec.dtype) for i, spec in enumerate(primals)]
        return [
            *term.primals,
            *(term.residuals or [None] * self.description.n_residuals),
            *filled(term.cotangents, outputs, smooth_outputs),
            *filled(term.tangents, primals, smooth_primals),
            *filled(term.tangents2, primals, smooth_primals),
        ]

    def _conform(self, call: Call, index: int, result: ArrayLike | None, spec: Spec) -> jax.Array:
        """A result as an array of exactly this shape and dtype, or an error."""
        if result is None:
            raise mismatch(self.bridge.definition, call.rule, index, None, spec)
        array = jnp.asarray(result)
        if array.weak_type:
            array = array.astype(jnp.result_type(array, spec.dtype))
        if self.bridge.layout.invocation.casts and array.dtype.kind == spec.dtype.kind:
            array = array.astype(spec.dtype)
        if Spec(array.shape, array.dtype) != spec:
            raise mismatch(self.bridge.definition, call.rule, index, array, spec)
        return array

    def _hvp_from_hessian(self, term: Term) -> list[jax.Array]:
        """hvp(c, t)ⱼ = c Σᵢ tᵢ · Hᵢⱼ, where Hᵢⱼ is the Hessian's block for primals i and j."""

        def block(i: int, j: int) -> int:
            return i * len(term.primals) + j

        wanted = tuple(block(i, j) for i in sorted(term.tangents) for j in term.wanted)
        blocks = dict(zip(wanted, self.trace(Term(self, Rule.hessian, wanted, term.primals)), strict=True))
        results = []
        for j in term.wanted:
            product = sum(jnp.tensordot(t, blocks[block(i, j)], t.ndim) for i, t in term.tangents.items())
            results.append((term.cotangents[0] * product).astype(term.primals[j].dtype))
        return results


@functools.cache
def _inverter(forward: Instance, primals: tuple[Spec, ...]) -> Callable[..., list[jax.Array]] | None:
    definition, layout = forward.bridge.definition, forward.bridge.layout
    inverse = definition.inverse
    if inverse is None:
        return None
    options = dict(layout.invocation.options)
    shapes = layout.arguments.unflatten([jax.ShapeDtypeStruct(*spec) for spec in primals])
    as_kernel = Definition(
        {Rule.value: inverse},
        out=lambda *_, **__: shapes,
        backend=definition.backend,
        thread_safe=definition.thread_safe,
        owner=definition.token,
    )

    def invert(*outputs: jax.Array) -> list[jax.Array]:
        y = layout.outputs.unflatten(outputs)
        # The backward pass is itself differentiated for second order, so the inverse needs a derivative.
        # That is J⁻¹, which only a JAX inverse has, and only if it is called as plain JAX.
        if definition.backend == "jax":
            return jax.tree.leaves(inverse(y, **options))
        return jax.tree.leaves(apply(as_kernel, (y,), options))

    return invert


def instance(definition: Definition, layout: Layout) -> Instance:
    """The kernel for a definition at this layout. It is registered with the host on first use."""
    option_types = tuple(type(value) for _, value in layout.invocation.options)  # because 1 == 1.0 == True
    key = definition.token, layout, option_types
    with _lock:
        if key not in _instances:
            bridge = Bridge(definition, layout, lambda: _instances[key])
            name = claim_name(definition, layout)
            bridge.register(name)
            kind = JaxInstance if definition.backend == "jax" else Instance
            _instances[key] = kind(name, bridge=bridge)
        return _instances[key]


def apply(definition: Definition, args: tuple[PyTree, ...], options: Mapping[str, Hashable]) -> PyTree:
    """Calls a user's kernel, in the framework that its arguments belong to."""
    leaves, arguments = jax.tree.flatten(args)
    if not leaves:
        raise TypeError(f"kernel '{definition.__name__}' needs at least one array as a positional argument")
    for name, option in options.items():
        if isinstance(option, jax.Array) or type(option).__hash__ is None:
            raise TypeError(
                f"keywords are static options, and {name}= is not hashable; pass arrays by position"
            )

    frontend = frontend_for(*leaves)
    convert = frontend.as_float if definition.is_linear else frontend.as_array
    primals = [convert(leaf) for leaf in leaves]
    settled = frontend.settle_weak(primals)
    if settled is not None:
        primals = settled
    wide = frontend.is_wide()
    casts = settled is not None or not wide
    invocation = Invocation(arguments, tuple(sorted(options.items())), wide, casts)
    layout, _ = frontend.with_specs(functools.partial(describe, definition, invocation), primals)

    results = instance(definition, layout)(*primals)
    n_outputs = layout.outputs.num_leaves
    value = layout.outputs.unflatten(results[:n_outputs])
    if definition.has_aux:
        return value, layout.aux.unflatten(results[n_outputs:])
    return value
