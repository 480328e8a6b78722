"""The Python side of `csrc/host/python_kernel.cpp`, through which native callers reach a Python kernel."""

import itertools
import traceback
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

import jax
import numpy as np
from jax.typing import ArrayLike

from dualmode import _host
from dualmode.arrays import Shape
from dualmode.authoring.definition import Definition, Reject
from dualmode.authoring.derivation import derived_rules
from dualmode.authoring.flattening import FlatRule, flat_rule, mismatch
from dualmode.authoring.layout import Layout, describe, differentiable
from dualmode.authoring.second_differences import differenced
from dualmode.contract import DTYPES, Kernel, Operand, Rule, RuleError, Spec, Term, is_inexact
from dualmode.primitives.jax_kernels import JaxKernel

EncodedSpec: TypeAlias = tuple[Sequence[int], int]
"""A `Spec` as the host has it: a shape, and the code of a dtype."""

_MASK_BITS = 64  # of `dm_kernel.nondifferentiable`
_FRAMES_SHOWN = 3


class Bridge:
    """A user's rules at one layout, as the native host sees them.

    The host keeps it for good, and calls `shapes`, `flat_rule`, `conform` and `explain` by name.
    """

    def __init__(self, definition: Definition, layout: Layout, kernel: Callable[[], Kernel]) -> None:
        """Calling `kernel` gives the kernel that this bridge serves, once that is registered."""
        self._kernel = kernel
        self.definition = definition
        self.layout = layout
        self._differentiable = differentiable(definition, layout)
        self._functions = dict(definition.rules)
        self._compiled: dict[Rule, object] = {}  # keeps the code alive while the host has its address
        if definition.backend == "numba":
            from dualmode.authoring.numba_rules import jitted  # Numba is optional

            self._functions = {rule: jitted(function) for rule, function in definition.rules.items()}

    def register(self, name: str) -> None:
        """Adds the kernel to the host's registry."""
        definition, layout = self.definition, self.layout
        fixed = [
            i
            for i, leaf in enumerate(layout.primals)
            if is_inexact(leaf.dtype) and not self._differentiable[i]
        ]
        if any(i >= _MASK_BITS for i in fixed):
            raise TypeError(
                f"kernel '{definition.__name__}': nondiff arguments must be among the first "
                f"{_MASK_BITS} arrays"
            )
        fields = {
            "dtypes": DTYPES,
            "linear": definition.is_linear,
            "thread_safe": definition.thread_safe,
            "owner": definition.owner or definition.token,
            "density": definition.density,
            "n_primals": layout.arguments.num_leaves,
            "n_outputs": layout.outputs.num_leaves,
            "n_aux": layout.aux.num_leaves,
            "n_residuals": layout.residuals.num_leaves,
            "nondifferentiable": sum(1 << i for i in fixed),
        }
        _host.add_python_kernel(name, self, fields)

    def compile(self, name: str, rule: Rule) -> None:
        """Gives a Numba rule an entry point that needs no GIL. Until then, it is called through Python."""
        if self.definition.backend != "numba" or rule not in self._functions or rule in self._compiled:
            return
        from dualmode.authoring.numba_rules import compile_rule

        compiled = compile_rule(self.definition, self.layout, rule, self._functions[rule])
        self._compiled[rule] = compiled
        _host.set_compiled_rule(name, rule, compiled.address)

    def shapes(self, primals: Sequence[EncodedSpec]) -> list[EncodedSpec]:
        """The kernel's `shapes`: from the primals' specs to those of the outputs, aux and residuals."""
        specs = [Spec.decode(shape, code) for shape, code in primals]
        layout, values = describe(self.definition, self.layout.invocation, specs)
        if layout != self.layout:
            raise RuleError("the dtypes, or the structure of the outputs, changed with the arguments' shapes")
        return [spec.encode() for spec in values]

    def flat_rule(self, number: int) -> FlatRule | None:
        """The rule with this number as a function of NumPy arrays, or None if the kernel lacks it."""
        rule = Rule(number)
        if rule in derived_rules(self.definition):
            if self.definition.backend == "jax":
                return self._traced(rule)
            return self._hvp_by_differences() if rule is Rule.hvp else self._jvp_from_vjp()
        if rule not in self._functions:
            return None
        run = flat_rule(self.definition, self.layout, rule, self._functions[rule])
        match self.definition.backend:
            case "numpy":
                return run
            case "numba":
                return _with_numbers_for_scalars(run)
            case "jax":
                return _jitted(run, self.layout.invocation.wide)

    def _groups(self, operands: Sequence[Operand]) -> list[Sequence[Operand]]:
        """The primals, residuals, cotangents, tangents and tangents2."""
        ends = itertools.accumulate((tree.num_leaves for tree in self.layout.operands), initial=0)
        return [operands[start:end] for start, end in itertools.pairwise(ends)]

    def _traced(self, rule: Rule) -> FlatRule:
        """A rule that JAX derives. Zeros are left out, as in JAX, since their slopes may be infinite."""
        is_forward = rule in (Rule.jvp, Rule.d2)  # its results are like the outputs, not like the primals
        if is_forward:
            output_leaves = self.layout.values[: self.layout.outputs.num_leaves]
            is_smooth = [is_inexact(leaf.dtype) for leaf in output_leaves]
        else:
            is_smooth = self._differentiable
        wanted = tuple(i for i, smooth in enumerate(is_smooth) if smooth)

        def run(operands: Sequence[Operand]) -> list[Operand]:
            primals, residuals, *linear = self._groups(operands)
            saved = tuple(residuals) if rule in (Rule.jvp, Rule.vjp) else ()
            groups = [{i: x for i, x in enumerate(group) if x is not None} for group in linear]
            kernel = cast(JaxKernel, self._kernel())
            term = Term(kernel, rule, wanted, tuple(primals), saved, *groups)
            results = dict(zip(wanted, kernel.trace(term), strict=True))
            if is_forward:  # the host has room for an integer output's too
                outputs = kernel.signature([Spec(x.shape, x.dtype) for x in primals]).outputs
                return [results[i] if i in results else np.zeros(*spec) for i, spec in enumerate(outputs)]
            return [results.get(i) for i in range(len(primals))]

        compiled = _jitted(run, self.layout.invocation.wide)

        def without_zeros(operands: Sequence[Operand]) -> list[Operand]:
            primals, residuals, *linear = self._groups(operands)
            return compiled([*primals, *residuals, *itertools.chain(*map(_without_zeros, linear))])

        return without_zeros

    def _jvp_from_vjp(self) -> FlatRule:
        """The jvp rule, exactly, from one vjp for each real number of the outputs."""
        vjp = self.flat_rule(Rule.vjp)
        assert vjp is not None

        def run(operands: Sequence[Operand]) -> list[Operand]:
            primals, residuals, _, tangents, _ = self._groups(operands)
            specs = self._kernel().signature([Spec(x.shape, x.dtype) for x in primals]).outputs

            def along(output: int, place: Shape, unit: complex) -> float:
                """Re(unit × this element of the jvp)"""
                cotangents = [np.zeros(*spec) for spec in specs]
                cotangents[output][place] = unit
                copies = map(np.array, (*primals, *residuals))  # which a rule may change
                no_tangents = [None] * (2 * len(primals))
                pulled = vjp([*copies, *cotangents, *no_tangents])
                return sum(np.sum(x * t).real for x, t in zip(pulled, tangents, strict=True) if t is not None)

            results = [np.zeros(*spec) for spec in specs]
            for i, result in enumerate(results):
                if not is_inexact(result.dtype):
                    continue
                for place in np.ndindex(result.shape):
                    result[place] = along(i, place, 1)
                    if np.iscomplexobj(result):
                        result[place] += 1j * along(i, place, -1j)
            return results

        return run

    def _hvp_by_differences(self) -> FlatRule:
        """The hvp rule, from differences of the gradient that `value_and_grad` or `vjp` gives."""
        value, vjp, fused = map(self.flat_rule, (Rule.value, Rule.vjp, Rule.value_and_grad))
        n_values = self.layout.outputs.num_leaves + self.layout.aux.num_leaves

        def run(operands: Sequence[Operand]) -> list[Operand]:
            primals, residuals, cotangents, tangents, _ = self._groups(operands)
            moving = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}
            no_tangents = [None] * (2 * len(primals))

            def gradient(at: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
                def arguments(saved: Sequence[Operand]) -> list[Operand]:  # copies, which a rule may change
                    given = [*at, *saved, *cotangents, *no_tangents]
                    return [None if x is None else np.array(x) for x in given]

                if fused:
                    gradients = fused(arguments(residuals))[n_values:]
                    slopes = [x if x is None else cotangents[0] * x for x in gradients]
                else:
                    assert value is not None
                    assert vjp is not None
                    moved_residuals = value(arguments(residuals))[n_values:] if residuals else []
                    slopes = vjp(arguments(moved_residuals))
                return {i: np.array(slopes[i], primals[i].dtype) for i in moving}

            products = differenced(gradient, primals, moving)
            return [products.get(i) for i in range(len(primals))]

        return run

    def conform(self, rule: int, index: int, value: ArrayLike, shape: Shape, dtype: np.dtype) -> np.ndarray:
        """A result as a contiguous array of exactly this shape and dtype, or an error."""
        array = np.asarray(value, order="C")
        is_number = isinstance(value, int | float | complex) and np.can_cast(array.dtype, dtype, "same_kind")
        is_cast = self.layout.invocation.casts and array.dtype.kind == dtype.kind
        if array.shape != shape or not (array.dtype == dtype or is_number or is_cast):
            raise mismatch(self.definition, Rule(rule), index, value, Spec(shape, dtype))
        return array.astype(dtype, copy=False).view(dtype)  # the host compares dtypes by identity

    def explain(self, error: BaseException) -> str | None:
        """The message for an exception from a rule; None if it rejects the point."""
        if isinstance(error, Reject):
            return None
        frames = traceback.extract_tb(error.__traceback__)
        users_frames = [frame for frame in frames if "dualmode/authoring" not in frame.filename]
        where = "".join(traceback.format_list(users_frames[-_FRAMES_SHOWN:]))
        message = f"{type(error).__name__}: {error}\n{where}".rstrip()
        return message.encode(errors="backslashreplace").decode()  # the host takes only valid UTF-8


def _without_zeros(group: Sequence[np.ndarray | None]) -> Sequence[np.ndarray | None]:
    """The group with None in the place of each array of zeros, unless they are all zeros."""
    is_kept = [x is not None and x.any() for x in group]
    if not any(is_kept):
        return group
    return [x if kept else None for x, kept in zip(group, is_kept, strict=True)]


def _with_numbers_for_scalars(run: FlatRule) -> FlatRule:
    """Passes an array with no axes as a number, as a Numba rule's compiled entry point does."""
    return lambda operands: run([x if x is None or x.ndim else x[()] for x in operands])


def _jitted(run: FlatRule, wide: bool) -> FlatRule:
    """A rule that is written in JAX, for a caller in another framework."""
    compiled = jax.jit(run)

    def on_numpy(operands: Sequence[np.ndarray | None]) -> list[np.ndarray | None]:
        with jax.enable_x64(wide):
            return [None if x is None else np.asarray(x) for x in compiled(operands)]

    return on_numpy
