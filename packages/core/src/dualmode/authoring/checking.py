"""`check`: tests a kernel's rules against finite differences and against each other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from dualmode.contract import Frontend, Kernel, Rule, RuleError, Spec, Term, register_frontend
from dualmode.primitives import FRONTEND, bind

Arrays = Mapping[int, np.ndarray]


def check(
    op: Callable[..., Any], *primals: Any, rtol: float | None = None, seed: int = 0, **options: Any
) -> None:
    """Raises `RuleError`, naming the rule, if one of the op's rules is wrong at this point.

    Each rule is tested along random directions, one argument at a time: against central differences of
    the rule below it, by the adjoint identity and the Hessian's symmetry, and in a batch. Choose a point
    where the function is smooth. `rtol` defaults to 1e-6, or 1e-2 in float32; loosen it for a solver that
    stops early. Other keywords are the op's static options.

    >>> import dualmode as dm
    >>> square = dm.kernel(lambda x: x**2, jvp=lambda primals, tangents: primals[0] * tangents[0])
    >>> check(square, np.ones(3))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    dualmode.contract.kernel.RuleError: kernel 'lambda': the jvp rule disagrees with finite differences...
    """
    calls: list[tuple[Kernel, Sequence[Any]]] = []

    def watched(x: Any) -> Any:
        array = np.array(FRONTEND.as_array(x)).view(_Watched)
        array.calls = calls
        return array

    op(*jax.tree.map(watched, primals), **options)
    if not calls:
        raise TypeError("check takes a kernel, or a function that passes its arguments straight to one")
    for kernel, operands in calls:
        point = tuple(np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype)) for x in operands)
        _Checker.at(kernel, point, rtol, seed).run()


class _Watched(np.ndarray):
    """An argument that notes which kernel it reaches."""

    calls: list[tuple[Kernel, Sequence[Any]]]

    def __array_finalize__(self, source: Any) -> None:
        self.calls = getattr(source, "calls", [])


def _note(kernel: Kernel, operands: Sequence[Any]) -> list[Any]:
    plain = [np.asarray(FRONTEND.as_array(x)) for x in operands]
    next(x for x in operands if isinstance(x, _Watched)).calls.append((kernel, plain))
    return FRONTEND.apply(kernel, plain)


_WATCHING: Frontend = replace(FRONTEND, apply=_note)
register_frontend(_Watched, _WATCHING)


def _dot(left: Arrays, right: Arrays) -> tuple[float, float]:
    """Re Σ left · right, and the size that its rounding goes by."""
    products = np.concatenate([np.ravel(left[i].astype(complex) * right[i]) for i in right])
    return products.sum().real, float(np.linalg.norm(products))


@dataclass(frozen=True)
class _Checker:
    kernel: Kernel
    point: tuple[np.ndarray, ...]
    outputs: dict[int, Spec]
    moving: tuple[int, ...]
    eps: float
    rtol: float
    rng: np.random.Generator

    @classmethod
    def at(cls, kernel: Kernel, point: tuple[np.ndarray, ...], rtol: float | None, seed: int) -> "_Checker":
        specs = kernel.signature([Spec(x.shape, x.dtype) for x in point]).outputs
        outputs = {i: spec for i, spec in enumerate(specs) if spec.dtype.kind in "fc"}
        moving = tuple(i for i, x in enumerate(point) if kernel.is_differentiable(i, x.dtype) and x.size)
        if not moving or not outputs:
            raise TypeError(
                f"kernel '{kernel.label}' has nothing to differentiate here; pass floats, not integers"
            )
        dtypes = [spec.dtype for spec in outputs.values()] + [point[i].dtype for i in moving]
        eps = max(float(np.finfo(dtype).eps) for dtype in dtypes)
        return cls(
            kernel,
            point,
            outputs,
            moving,
            eps,
            rtol or (1e-6 if eps < 1e-10 else 1e-2),
            np.random.default_rng(seed),
        )

    def run(self) -> None:
        has, first = self.kernel.has, self.value(self.point)
        if not all(np.isfinite(y).all() for y in first.values()):
            raise ValueError(f"kernel '{self.kernel.label}' is not finite at this point; check it at another")
        self.same(Rule.value, "gives different results for the same arguments", self.value(self.point), first)
        if has(Rule.value_and_grad):
            fused = self.apply(
                Rule.value_and_grad, (0, *(self.n_values + i for i in self.moving)), self.point
            )
            self.same(Rule.value_and_grad, "gives another value than the value rule", fused, first)
        weights = {i: self.random(np.ones(*spec)) for i, spec in self.outputs.items()}
        for primal in self.moving:
            self.check_along({primal: self.random(self.point[primal])}, weights)

    def check_along(self, t: Arrays, c: Arrays) -> None:
        has, x, outputs, [primal] = self.kernel.has, self.point, tuple(self.outputs), t
        other = {i: self.random(x[i]) for i in self.moving}
        reverse = next((rule for rule in (Rule.vjp, Rule.value_and_grad) if has(rule)), None)

        def push(at: Sequence[np.ndarray], tangents: Arrays) -> Arrays:
            return self.apply(Rule.jvp, outputs, at, tangents=tangents)

        def pull(at: Sequence[np.ndarray], rule: Rule | None = reverse) -> Arrays:
            if rule is Rule.vjp:
                return self.apply(Rule.vjp, self.moving, at, cotangents=c)
            fused = self.apply(Rule.value_and_grad, tuple(self.n_values + i for i in self.moving), at)
            return {i: c[0] * fused[self.n_values + i] for i in self.moving}

        def slope(at: Sequence[np.ndarray]) -> Arrays:
            """The first derivative along `other`, as terms whose weighted sum is cᵀ J other."""
            return (
                {i: g * other[i] for i, g in pull(at).items()}
                if reverse
                else {i: c[i] * y for i, y in push(at, other).items()}
            )

        if has(Rule.jvp):
            self.differences(Rule.jvp, self.value, t, push(x, t))
        for rule in (Rule.vjp, Rule.value_and_grad):
            if has(rule):
                self.differences(
                    rule,
                    lambda at: {i: c[i] * y for i, y in self.value(at).items()},
                    t,
                    _dot(pull(x, rule), t),
                )
                if has(Rule.jvp):
                    self.equal(
                        rule,
                        "breaks the adjoint identity with jvp",
                        _dot(pull(x, rule), t),
                        _dot(push(x, t), c),
                    )
        if not (reverse or has(Rule.jvp)):
            return
        if has(Rule.hessian):
            blocks = self.apply(Rule.hessian, tuple(primal * len(x) + j for j in self.moving), x)
            row = {
                j: c[0] * np.tensordot(t[primal], blocks[primal * len(x) + j], t[primal].ndim)
                for j in self.moving
            }
            self.differences(Rule.hessian, slope, t, _dot(row, other))
        if has(Rule.hvp):
            product = _dot(self.apply(Rule.hvp, self.moving, x, cotangents=c, tangents=t), other)
            self.differences(Rule.hvp, slope, t, product)
        if has(Rule.d2):
            self.differences(
                Rule.d2, slope, t, _dot(self.apply(Rule.d2, outputs, x, tangents=other, tangents2=t), c)
            )
        if has(Rule.hvp):
            mirrored = _dot(self.apply(Rule.hvp, self.moving, x, cotangents=c, tangents=other), t)
            self.equal(Rule.hvp, "gives a Hessian that is not symmetric", mirrored, product)

    @property
    def n_values(self) -> int:
        return self.kernel.description.n_outputs + self.kernel.description.n_aux

    def value(self, at: Sequence[np.ndarray]) -> Arrays:
        return self.apply(Rule.value, tuple(self.outputs), at)

    def apply(
        self, rule: Rule, wanted: tuple[int, ...], at: Sequence[np.ndarray], **groups: Arrays
    ) -> Arrays:
        """At the point itself, it also compares a batch with single calls."""

        def once(primals: Sequence[Any], groups: Mapping[str, Any]) -> dict[int, Any]:
            saved = range(
                self.n_values,
                self.n_values + self.kernel.description.n_residuals * (rule in (Rule.jvp, Rule.vjp)),
            )
            residuals = bind(Term(self.kernel, Rule.value, tuple(saved), tuple(primals)))
            return bind(Term(self.kernel, rule, wanted, tuple(primals), tuple(residuals.values()), **groups))

        results = jax.device_get(once(at, groups))
        if at is self.point:
            near = (
                [x * x.dtype.type(1 + 1e-4) if i in self.moving else x for i, x in enumerate(at)],
                jax.tree.map(np.negative, groups),
            )
            batch = jax.vmap(once)(*jax.tree.map(lambda a, b: np.stack([b, a, b]), (list(at), groups), near))
            self.same(
                rule,
                "gives other results in a batch",
                {i: np.asarray(y[1]) for i, y in batch.items()},
                results,
            )
        return results

    def random(self, like: np.ndarray) -> np.ndarray:
        """In proportion to each element, so that small and large ones are both tested."""
        size = np.abs(like) + 0.01 * np.abs(like).mean() if like.any() else np.ones(like.shape)
        real, imaginary = self.rng.normal(size=(2, *like.shape))
        return np.asarray(size * (real + 1j * imaginary if like.dtype.kind == "c" else real), like.dtype)

    def quotients(
        self, f: Callable[[Sequence[np.ndarray]], Arrays], t: Arrays
    ) -> Iterator[tuple[Arrays, float]]:
        """Central differences of fourth order, each with its rounding error, at ever smaller steps."""
        for step in (
            h
            for h in (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
            if h > 1e3 * self.eps and h * h < self.rtol * 1e3
        ):
            try:
                ys = [
                    f(
                        [
                            np.asarray(x + k * step * t[i], x.dtype) if i in t else x
                            for i, x in enumerate(self.point)
                        ]
                    )
                    for k in (1, -1, 2, -2)
                ]
            except (jax.errors.JaxRuntimeError, ValueError):  # the step left the function's domain
                continue
            quotient = {i: (8 * (ys[0][i] - ys[1][i]) - (ys[2][i] - ys[3][i])) / (12 * step) for i in ys[0]}
            if not all(np.isfinite(y).all() for y in quotient.values()):
                continue
            yield (
                quotient,
                4 * self.eps * max(float(np.linalg.norm(y.ravel())) for y in ys[0].values()) / step,
            )

    def differences(
        self, rule: Rule, f: Callable[..., Arrays], t: Arrays, claimed: Arrays | tuple[float, float]
    ) -> None:
        """`claimed` is f's derivative along t, or the real sum of it. One step size that agrees will do."""
        closest, allowance = np.inf, np.inf
        for quotient, rounding in self.quotients(f, t):
            allowance = min(allowance, 10 * rounding)  # so that a tiny step's noise excuses nothing
            if isinstance(claimed, tuple):
                total, size = _dot({i: np.ones(()) for i in quotient}, quotient)
                gaps = [(abs(total - claimed[0]), max(size, claimed[1]))]
            else:
                gaps = [
                    (np.abs(claimed[i] - y).max(initial=0), np.abs(y).max(initial=0))
                    for i, y in quotient.items()
                ]
            if all(gap <= self.rtol * size + allowance for gap, size in gaps):
                claims = claimed[1] if isinstance(claimed, tuple) else any(y.any() for y in claimed.values())
                if claims and allowance > 0.1 * max(size for _, size in gaps):
                    raise ValueError(
                        f"kernel '{self.kernel.label}': the {rule.name} rule can't be checked here, because "
                        "the value's rounding hides its change; check in float64, or at another point"
                    )
                return
            closest = np.fmin(closest, max(gap / max(size, 1e-300) for gap, size in gaps))
        if allowance == np.inf:
            raise ValueError(
                f"kernel '{self.kernel.label}' is not finite near this point; check it at another"
            )
        self.fail(
            rule,
            f"disagrees with finite differences along array {next(iter(t))}, by a relative {closest:.2g}",
        )

    def equal(
        self, rule: Rule, fault: str, found: tuple[float, float], expected: tuple[float, float]
    ) -> None:
        if not abs(found[0] - expected[0]) <= self.rtol * max(found[1], expected[1]):
            self.fail(rule, f"{fault}: {found[0]:.9g} against {expected[0]:.9g}")

    def same(self, rule: Rule, fault: str, found: Arrays, expected: Arrays) -> None:
        for i, y in expected.items():
            if np.isnan(y).any():
                self.fail(rule, "gives NaN")
            if not np.abs(found[i] - y).max(initial=0) <= self.rtol * np.abs(y).max(initial=0):
                self.fail(rule, fault)

    def fail(self, rule: Rule, fault: str) -> None:
        raise RuleError(f"kernel '{self.kernel.label}': the {rule.name} rule {fault}")
