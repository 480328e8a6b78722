"""The Python side of `csrc/host/python_kernel.cpp`, through which native callers reach a Python kernel."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from dualmode import _host
from dualmode.authoring.definition import Op, Reject
from dualmode.authoring.layout import Layout, describe, differentiable, flat_rule, mismatch
from dualmode.contract import DTYPES, Rule, RuleError, Spec, dtype_code

NativeSpec = tuple[Sequence[int], int]


class Bridge:
    def __init__(self, op: Op, layout: Layout) -> None:
        self.op, self.layout, self.functions = op, layout, dict(op.rules)
        self.differentiable = list(differentiable(op, layout))
        self._compiled: dict[Rule, Any] = {}
        if op.backend == "numba":
            from dualmode.authoring.numba_rules import jitted

            self.functions = {rule: jitted(function) for rule, function in op.rules.items()}

    def register(self, name: str) -> None:
        op, layout = self.op, self.layout
        fixed = [
            i for i, dtype in enumerate(layout.dtypes) if dtype.kind in "fc" and not self.differentiable[i]
        ]
        if max(fixed, default=0) >= 64:
            raise TypeError(f"kernel '{op.__name__}': nondiff arguments must be among the first 64 arrays")
        fields = {
            "dtypes": DTYPES,
            "linear": op.is_linear,
            "thread_safe": op.thread_safe,
            "owner": op.owner or op.token,
            "density": op.density,
            "n_primals": layout.arguments.num_leaves,
            "n_outputs": layout.outputs.num_leaves,
            "n_aux": layout.aux.num_leaves,
            "n_residuals": layout.residuals.num_leaves,
            "nondifferentiable": sum(1 << i for i in fixed),
        }
        _host.add_python_kernel(name, self, fields)

    def compile(self, name: str, rule: Rule) -> None:
        """Gives a Numba rule its way in that needs no GIL. Until then, it is called through Python."""
        if self.op.backend == "numba" and rule in self.functions and rule not in self._compiled:
            from dualmode.authoring.numba_rules import compile_rule

            self._compiled[rule] = compile_rule(self, rule)
            _host.set_compiled_rule(name, rule, self._compiled[rule].address)

    def shapes(self, primals: Sequence[NativeSpec]) -> list[NativeSpec]:
        own, specs = self.layout, [Spec(tuple(shape), DTYPES[code - 1]) for shape, code in primals]
        layout, found = describe(self.op, own.arguments, own.options, own.wide, own.casts, specs)
        if layout != own:
            raise RuleError("the dtypes, or the structure of the outputs, changed with the arguments' shapes")
        return [(spec.shape, dtype_code(spec.dtype)) for spec in found]

    def flat_rule(self, number: int) -> Callable[[list[Any]], list[Any]] | None:
        if (rule := Rule(number)) not in self.functions:
            return None
        run = flat_rule(self.op, self.layout, rule, self.functions[rule])
        if self.op.backend == "numba":  # as its compiled way in passes them
            return lambda operands: run([x[()] if x is not None and not x.ndim else x for x in operands])
        if self.op.backend == "numpy":
            return run
        compiled = jax.jit(run)

        def in_jax(operands: list[Any]) -> list[Any]:
            with jax.enable_x64(self.layout.wide):
                return [None if x is None else np.asarray(x) for x in compiled(operands)]

        return in_jax

    def conform(
        self, rule: int, index: int, value: Any, shape: tuple[int, ...], dtype: np.dtype
    ) -> np.ndarray:
        """A result as a contiguous array of exactly this shape and dtype, or an error."""
        array = np.asarray(value, order="C")
        is_number = isinstance(value, int | float | complex) and np.can_cast(array.dtype, dtype, "same_kind")
        is_cast = self.layout.casts and array.dtype.kind == dtype.kind
        if array.shape != shape or not (array.dtype == dtype or is_number or is_cast):
            raise mismatch(self.op, Rule(rule), index, value, Spec(shape, dtype))
        return array.astype(dtype, copy=False).view(dtype)

    def explain(self, error: BaseException) -> str | None:
        """The message for an exception from a rule; None if it rejects the point."""
        if isinstance(error, Reject):
            return None
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if "dualmode/authoring" not in frame.filename
        ]
        where = "".join(traceback.format_list(frames[-3:])).rstrip()
        return f"{type(error).__name__}: {error}\n{where}".encode(errors="backslashreplace").decode().rstrip()
