"""One application of a rule, and the algebra that relates the rules to each other.

With J and H the first and second derivatives of the value at the primals,

    jvp(t) = J t        vjp(c) = Jᵀ c        hvp(c, t) = cᵀ H t        d2(t, t2) = H[t, t2]

Each is linear in every tangent and cotangent, so the four are closed under transposition, and
differentiating a first-order one by the primals gives a second-order one. JAX and PyTensor both get
their derivative rules from `Term.along` and `Term.transposed`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from numpy.typing import DTypeLike

from dualmode.contract.kernel import Kernel, MissingRuleError, Operand, Rule, Spec

LINEAR_GROUPS = ("cotangents", "tangents", "tangents2")
"""The fields of a `Call` and of a `Term` in which a rule is linear, in the order of their operands."""

_NEEDED_FOR = {
    Rule.value: "evaluation",
    Rule.jvp: "forward mode (jvp, jacfwd, linearize)",
    Rule.vjp: "reverse mode (grad, vjp, jacrev)",
    Rule.hvp: "second derivatives",
    Rule.d2: "forward-over-forward derivatives",
    Rule.value_and_grad: "a fused gradient",
    Rule.hessian: "a dense Hessian",
}


@dataclass(frozen=True)
class Call:
    """A rule's application without its arrays: which results are wanted, and which operands aren't zero.

    Its operands are the primals, the residuals if it reads them, and the listed cotangents (by
    output), tangents and tangents2 (by primal).
    """

    kernel: Kernel
    rule: Rule
    wanted: tuple[int, ...]
    cotangents: tuple[int, ...] = ()
    tangents: tuple[int, ...] = ()
    tangents2: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.kernel.label}.{self.rule.name}"

    @property
    def n_residuals(self) -> int:
        """How many residuals are among its operands."""
        return len(self.kernel.description.residuals_for(self.rule))

    @property
    def n_values(self) -> int:
        """How many results of `value` and `value_and_grad` are outputs or aux."""
        return self.kernel.description.n_values

    def is_smooth(self, result: int) -> bool:
        """Whether the result at this index has a derivative. Aux outputs and residuals have none."""
        is_output = result < self.kernel.description.n_outputs
        if self.rule is Rule.value:
            return is_output
        if self.rule is Rule.value_and_grad:
            is_gradient = result >= self.n_values
            return is_output or is_gradient
        return True

    def primal_like(self, result: int) -> int | None:
        """The primal whose cotangent a result is, if it is one."""
        if self.rule is Rule.value_and_grad and result >= self.n_values:
            return result - self.n_values
        return result if self.rule in (Rule.vjp, Rule.hvp) else None

    def bind(self, operands: Iterable[Operand]) -> "Term":
        """Sorts a flat list of operands into their groups. `Term.operands` is the way back."""
        rest = iter(operands)
        primals = tuple(next(rest) for _ in range(self.kernel.description.n_primals))
        residuals = tuple(next(rest) for _ in range(self.n_residuals))
        groups = [{i: next(rest) for i in getattr(self, group)} for group in LINEAR_GROUPS]
        return Term(self.kernel, self.rule, self.wanted, primals, residuals, *groups)

    def result_specs(self, primals: Sequence[Spec]) -> list[Spec]:
        """The shapes and dtypes of the wanted results, at one point."""
        specs = self._all_result_specs(primals)
        return [specs[i] for i in self.wanted]

    def _all_result_specs(self, primals: Sequence[Spec]) -> Sequence[Spec]:
        outputs, aux, residuals = self.kernel.signature(primals)
        match self.rule:
            case Rule.value:
                return (*outputs, *aux, *residuals)
            case Rule.value_and_grad:
                return (*outputs, *aux, *primals)
            case Rule.jvp | Rule.d2:
                return outputs
            case Rule.vjp | Rule.hvp:
                return primals
            case Rule.hessian:
                return [Spec(row.shape + column.shape, row.dtype) for row in primals for column in primals]

    @property
    def _n_results(self) -> int:
        """How many results the rule has, wanted or not."""
        described = self.kernel.description
        match self.rule:
            case Rule.value:
                return described.n_values + described.n_residuals
            case Rule.value_and_grad:
                return described.n_values + described.n_primals
            case Rule.jvp | Rule.d2:
                return described.n_outputs
            case Rule.vjp | Rule.hvp:
                return described.n_primals
            case Rule.hessian:
                return described.n_primals**2

    def runnable(self) -> "Call":
        """The cheapest equal call among the rules that the kernel has."""
        kernel = self.kernel
        values_only = max(self.wanted) < self.n_values
        if self.rule is Rule.value_and_grad and values_only and kernel.has(Rule.value):
            return replace(self, rule=Rule.value)
        if self.rule is Rule.value and values_only and not kernel.has(Rule.value):
            return replace(self, rule=Rule.value_and_grad)
        if self.rule is Rule.hvp and kernel.has(Rule.hessian):
            return self  # if there is no hvp rule, whoever runs the call multiplies by the dense Hessian
        if not kernel.has(self.rule):
            missing = Rule.hvp if self.rule is Rule.d2 else self.rule
            raise MissingRuleError(
                f"kernel '{kernel.label}' has no '{missing.name}' rule, which is needed for "
                f"{_NEEDED_FOR[self.rule]}; add one where the kernel is defined"
            )
        return self

    def plan(self, batch_rank: int) -> list[int]:
        """The call as `csrc/host/frame.h` reads it: a header, then a 1 for each array that is passed."""
        self.kernel.prepare(self.rule)
        described, options = self.kernel.description, self.kernel.options
        return [
            int(self.rule),
            batch_rank,
            len(options),
            *options,
            *_flags(range(described.n_primals), described.n_primals),
            *_flags(range(self.n_residuals), described.n_residuals),
            *_flags(self.cotangents, described.n_outputs),
            *_flags(self.tangents, described.n_primals),
            *_flags(self.tangents2, described.n_primals),
            *_flags(self.wanted, self._n_results),
        ]


def _flags(present: Sequence[int], count: int) -> list[int]:
    return [int(i in present) for i in range(count)]


@dataclass(frozen=True)
class Term:
    """A call together with its operands, which may be arrays of any framework. Zeros are left out."""

    kernel: Kernel
    rule: Rule
    wanted: tuple[int, ...]
    primals: tuple[Operand, ...]
    residuals: tuple[Operand, ...] = ()
    cotangents: Mapping[int, Operand] = field(default_factory=dict)
    tangents: Mapping[int, Operand] = field(default_factory=dict)
    tangents2: Mapping[int, Operand] = field(default_factory=dict)

    @property
    def call(self) -> Call:
        """The same application without its arrays."""
        indices = (tuple(sorted(getattr(self, group))) for group in LINEAR_GROUPS)
        return Call(self.kernel, self.rule, self.wanted, *indices)

    @property
    def operands(self) -> list[Operand]:
        """All the operands in one list, in the order that `Call.bind` and the native host expect."""
        groups = [getattr(self, group) for group in LINEAR_GROUPS]
        return [*self.primals, *self.residuals, *(group[i] for group in groups for i in sorted(group))]

    def with_group(self, group: str, operands: Mapping[int, Operand]) -> "Term":
        """The same term with other operands in one of `LINEAR_GROUPS`."""
        changes: dict[str, Operand] = {group: operands}
        return replace(self, **changes)

    def complete(self, dtypes: Sequence[DTypeLike]) -> "Term":
        """A term for the value and all that its first derivatives need: the gradients, or else the residuals.

        `dtypes` are those of the primals.
        """
        kernel = self.kernel
        n_values = kernel.description.n_values
        if not kernel.has(Rule.value_and_grad):
            return replace(self, wanted=tuple(range(n_values + kernel.description.n_residuals)))
        gradients = [n_values + i for i, dtype in enumerate(dtypes) if kernel.is_differentiable(i, dtype)]
        return replace(self, rule=Rule.value_and_grad, wanted=(*range(n_values), *gradients))

    def saving(self) -> "Term":
        """The call of `value` that gives the residuals which this term reads. It may want nothing."""
        wanted = tuple(self.kernel.description.residuals_for(self.rule))
        return Term(self.kernel, Rule.value, wanted, self.primals)

    def product_rule(
        self, moves: Mapping[int, Operand], groups: Mapping[str, Mapping[int, Operand]]
    ) -> list["Term"]:
        """The derivative, as terms to add: one per linear group that moves, and one if the primals do."""
        terms = [self.with_group(group, moving) for group, moving in groups.items() if moving]
        if moves and not self.kernel.is_linear:
            second_order, _ = self.along(moves)
            terms.append(second_order)
        return terms

    def along(self, moves: Mapping[int, Operand]) -> tuple["Term", str]:
        """The derivative of a jvp or vjp as the primals move, and the group that `moves` lands in.

        Residuals are a cache, not an input: the second-order rule is the whole derivative.
        """
        residuals = self.residuals if self.kernel.description.second_order_residuals else ()
        if self.rule is Rule.jvp:
            return replace(self, rule=Rule.d2, residuals=residuals, tangents2=moves), "tangents2"
        if self.rule is Rule.vjp:
            return replace(self, rule=Rule.hvp, residuals=residuals, tangents=moves), "tangents"
        raise MissingRuleError(
            f"kernel '{self.kernel.label}' has rules up to second order, and this is a third derivative"
        )

    def transposed(self, group: str, wanted: Iterable[int], weights: Mapping[int, Operand]) -> "Term":
        """The transpose in one linear group, applied to `weights`, the cotangents of the results."""
        base = Term(self.kernel, self.rule, tuple(sorted(wanted)), self.primals, self.residuals)
        match self.rule, group:
            case Rule.jvp, _:
                return replace(base, rule=Rule.vjp, cotangents=weights)
            case Rule.vjp, _:
                return replace(base, rule=Rule.jvp, tangents=weights)
            case Rule.hvp, "tangents":  # H is symmetric
                return replace(base, cotangents=self.cotangents, tangents=weights)
            case Rule.hvp, _:
                return replace(base, rule=Rule.d2, tangents=self.tangents, tangents2=weights)
            case _:  # d2, which is symmetric in its two tangents
                other = self.tangents2 if group == "tangents" else self.tangents
                return replace(base, rule=Rule.hvp, cotangents=weights, tangents=other)
