"""The identities that a kernel's rules must satisfy, tested at one point.

As in `contract/call.py`, t and u are tangents, c is a cotangent, and J and H are the value's derivatives.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NoReturn

import jax
import numpy as np

from dualmode.authoring.differences import Parts, Point, Sum, dot, estimates, is_finite, largest
from dualmode.contract import Kernel, Rule, RuleError, Spec, Term, is_inexact
from dualmode.primitives import bind


class Checker:
    """Tests one kernel at one point, along random directions. `run` raises at the first fault."""

    def __init__(
        self, kernel: Kernel, point: Point, rtol: float | None, seed: int, rules: Collection[Rule]
    ) -> None:
        """`rules` says which of the kernel's rules to test."""
        self.kernel = kernel
        self.rules = rules
        self.point = point
        specs = kernel.signature([Spec(x.shape, x.dtype) for x in point]).outputs
        self.outputs = {i: spec for i, spec in enumerate(specs) if is_inexact(spec.dtype)}
        self.moving = tuple(i for i, x in enumerate(point) if kernel.is_differentiable(i, x.dtype) and x.size)
        if not self.moving or not self.outputs:
            raise TypeError(
                f"kernel '{kernel.label}' has nothing to differentiate here; pass floats, not integers"
            )
        dtypes = [spec.dtype for spec in self.outputs.values()] + [point[i].dtype for i in self.moving]
        self.eps = max(float(np.finfo(dtype).eps) for dtype in dtypes)
        self.rtol = rtol or (1e-6 if self.eps < 1e-10 else 1e-2)
        self.rng = np.random.default_rng(seed)
        self.reverse_rules = [rule for rule in (Rule.vjp, Rule.value_and_grad) if self._has(rule)]

    def _has(self, rule: Rule) -> bool:
        return rule in self.rules and self.kernel.has(rule)

    # The identities

    def run(self) -> None:
        self._check_value()
        c = {i: self._random(np.ones(*spec)) for i, spec in self.outputs.items()}
        for primal in self.moving:
            t = {primal: self._random(self.point[primal])}
            u = {i: self._random(self.point[i]) for i in self.moving}
            self._check_first_order(c, t)
            if self.reverse_rules or self._has(Rule.jvp):
                self._check_second_order(c, t, u)

    def _check_value(self) -> None:
        value = self._value(self.point)
        if not is_finite(value):
            raise ValueError(f"kernel '{self.kernel.label}' is not finite at this point; check it at another")
        again = self._value(self.point)
        self._require_same(Rule.value, "gives different results for the same arguments", again, value)
        if self._has(Rule.value_and_grad):
            fused = self._apply(Rule.value_and_grad, (0, *self._gradients), self.point)
            self._require_same(Rule.value_and_grad, "gives another value than the value rule", fused, value)

    def _check_first_order(self, c: Parts, t: Parts) -> None:
        """J t and (Jᵀ c) · t against differences of the value, and against each other."""

        def weighted_value(at: Point) -> Parts:
            return {i: c[i] * y for i, y in self._value(at).items()}

        pushed = None
        if self._has(Rule.jvp):
            pushed = self._push(self.point, t)
            self._require_derivative(Rule.jvp, self._value, t, pushed)
        for rule in self.reverse_rules:
            pulled = dot(self._pull(rule, self.point, c), t)
            self._require_derivative(rule, weighted_value, t, pulled)
            if pushed is not None:
                self._require_equal(rule, "breaks the adjoint identity with jvp", pulled, dot(pushed, c))

    def _check_second_order(self, c: Parts, t: Parts, u: Parts) -> None:
        """cᵀ H[t, u] from each rule that gives it, against differences of cᵀ J u along t."""

        def slope(at: Point) -> Parts:
            """The terms whose sum is cᵀ J u."""
            if self.reverse_rules:
                return {i: pulled * u[i] for i, pulled in self._pull(self.reverse_rules[0], at, c).items()}
            return {i: c[i] * pushed for i, pushed in self._push(at, u).items()}

        def hvp(tangents: Parts) -> Parts:
            return self._apply(Rule.hvp, self.moving, self.point, cotangents=c, tangents=tangents)

        if self._has(Rule.hessian):
            self._require_derivative(Rule.hessian, slope, t, dot(self._hvp_from_hessian(c, t), u))
        if self._has(Rule.hvp):
            product = dot(hvp(t), u)
            self._require_derivative(Rule.hvp, slope, t, product)
        if self._has(Rule.d2):
            curvature = self._apply(Rule.d2, tuple(self.outputs), self.point, tangents=u, tangents2=t)
            self._require_derivative(Rule.d2, slope, t, dot(curvature, c))
        if self._has(Rule.hvp):
            self._require_equal(Rule.hvp, "gives a Hessian that is not symmetric", dot(hvp(u), t), product)

    def _random(self, like: np.ndarray) -> np.ndarray:
        """A direction in proportion to each element, so that small and large ones are both tested."""
        size = np.abs(like) + 0.01 * np.abs(like).mean() if like.any() else np.ones(like.shape)
        real, imaginary = self.rng.normal(size=(2, *like.shape))
        direction = real + 1j * imaginary if like.dtype.kind == "c" else real
        return np.asarray(size * direction, like.dtype)

    # The rules

    @property
    def _gradients(self) -> tuple[int, ...]:
        """Where the moving primals' gradients are among the results of `value_and_grad`."""
        return tuple(self.kernel.description.n_values + i for i in self.moving)

    def _value(self, at: Point) -> Parts:
        return self._apply(Rule.value, tuple(self.outputs), at)

    def _push(self, at: Point, t: Parts) -> Parts:
        return self._apply(Rule.jvp, tuple(self.outputs), at, tangents=t)

    def _pull(self, rule: Rule, at: Point, c: Parts) -> Parts:
        """Jᵀ c, from `vjp` or from `value_and_grad`."""
        if rule is Rule.vjp:
            return self._apply(Rule.vjp, self.moving, at, cotangents=c)
        results = self._apply(Rule.value_and_grad, self._gradients, at)
        return {i: c[0] * results[index] for i, index in zip(self.moving, self._gradients, strict=True)}

    def _hvp_from_hessian(self, c: Parts, t: Parts) -> Parts:
        """For the tangent of one primal, from that primal's row of blocks."""
        [(primal, tangent)] = t.items()
        row = {j: primal * len(self.point) + j for j in self.moving}
        blocks = self._apply(Rule.hessian, tuple(row.values()), self.point)
        return {j: c[0] * np.tensordot(tangent, blocks[index], tangent.ndim) for j, index in row.items()}

    def _apply(self, rule: Rule, wanted: tuple[int, ...], at: Point, **groups: Parts) -> Parts:
        """The wanted results of a rule. At the point itself, it also checks that a batch gives the same."""
        saved = tuple(self.kernel.description.residuals_for(rule))

        def once(primals: Point, groups: Mapping[str, Parts]) -> dict[int, jax.Array]:
            residuals = bind(Term(self.kernel, Rule.value, saved, tuple(primals)))
            return bind(Term(self.kernel, rule, wanted, tuple(primals), tuple(residuals.values()), **groups))

        results = jax.device_get(once(at, groups))
        if at is self.point:
            # The point goes between two copies of a neighbour, whose results must not leak into its own.
            nearby = [x * x.dtype.type(1 + 1e-4) if i in self.moving else x for i, x in enumerate(at)]
            neighbour = nearby, jax.tree.map(np.negative, groups)
            batch = jax.tree.map(_between_copies, (list(at), groups), neighbour)
            middle = {i: np.asarray(y[1]) for i, y in jax.vmap(once)(*batch).items()}
            self._require_same(rule, "gives other results in a batch", middle, results)
        return results

    # The comparisons

    def _require_derivative(
        self, rule: Rule, f: Callable[[Point], Parts], t: Parts, claimed: Parts | Sum
    ) -> None:
        """`claimed` is f's derivative along t, or the sum of it. One step size that agrees will do."""
        if isinstance(claimed, Sum):
            claims_change = claimed.size != 0
        else:
            claims_change = any(y.any() for y in claimed.values())
        closest = allowance = np.inf
        for estimate in estimates(f, self.point, t, self.eps, self.rtol):
            allowance = min(allowance, 10 * estimate.rounding)  # so that a tiny step's noise excuses nothing
            gaps = estimate.gaps(claimed)
            if all(gap.distance <= self.rtol * gap.size + allowance for gap in gaps):
                if claims_change and allowance > 0.1 * max(gap.size for gap in gaps):
                    raise ValueError(
                        f"kernel '{self.kernel.label}': the {rule.name} rule can't be checked here, because "
                        "the value's rounding hides its change; check in float64, or at another point"
                    )
                return
            closest = np.fmin(closest, max(gap.distance / max(gap.size, 1e-300) for gap in gaps))
        if allowance == np.inf:
            raise ValueError(
                f"kernel '{self.kernel.label}' is not finite near this point; check it at another"
            )
        [primal] = t
        fault = f"disagrees with finite differences along array {primal}, by a relative {closest:.2g}"
        self._fail(rule, fault + _how_to_loosen(closest))

    def _require_equal(self, rule: Rule, fault: str, found: Sum, expected: Sum) -> None:
        agrees = abs(found.total - expected.total) <= self.rtol * max(found.size, expected.size)
        if not agrees:
            gap = abs(found.total - expected.total) / max(found.size, expected.size)
            self._fail(rule, f"{fault}: {found.total:.9g} against {expected.total:.9g}{_how_to_loosen(gap)}")

    def _require_same(self, rule: Rule, fault: str, found: Parts, expected: Parts) -> None:
        for i, y in expected.items():
            if np.isnan(y).any():
                self._fail(rule, "gives NaN")
            agrees = largest(found[i] - y) <= self.rtol * largest(y)
            if not agrees:
                self._fail(rule, fault)

    def _fail(self, rule: Rule, fault: str) -> NoReturn:
        raise RuleError(f"kernel '{self.kernel.label}': the {rule.name} rule {fault}")


def _between_copies(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.stack([other, own, other])


def _how_to_loosen(gap: float) -> str:
    """Advice for a gap that a solver's tolerance could explain, and nothing for any other."""
    if not 0 < gap < 0.05:
        return ""
    enough = min(0.05, 10 ** np.ceil(np.log10(2 * gap)))
    return (
        ". An adaptive solver is only as smooth as its tolerance: if this is one, pass "
        f"rtol={enough:g} to check, and see that the gap shrinks with that tolerance"
    )
