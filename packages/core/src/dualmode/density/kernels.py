"""A log density that is one kernel, so that nothing but native code need run between its calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, Tensor
from dualmode.contract import Kernel, Rule, Term, evaluate, frontend_for
from dualmode.density.priors import Distribution, prior_term


class Operands(NamedTuple):
    """The operands of a `KernelFormula`, by what they are."""

    primals: Sequence[Tensor]
    """All of the kernel's but the one that x goes into."""
    tail: Tensor | None
    indices: Sequence[Tensor]
    """For each prior, the entries of x that it is on."""


@dataclass(frozen=True)
class KernelFormula:
    """The first output of a kernel as a function of one of its primals, plus priors on some entries."""

    kernel: Kernel
    position: int = 0
    """Which primal is x."""
    has_tail: bool = False
    """Whether that primal goes on after x, with numbers that are not parameters."""
    priors: tuple[Distribution, ...] = ()

    is_thread_safe = True  # the host makes a kernel that isn't take turns

    def __call__(self, x: Tensor, /, *operands: Tensor) -> Tensor:
        """The log density in the framework that x belongs to."""
        others, tail, indices = self.split(operands)
        frontend = frontend_for(x, *others)
        whole = x if tail is None else frontend.xp.concatenate(frontend.ready_to_join([x, tail]), axis=-1)
        total = self.kernel(*self.arrange(whole, others))[0]
        for prior, index in zip(self.priors, indices, strict=True):
            total += prior.log_density(frontend.as_array(x)[..., index], frontend.xp).sum(-1)
        return total

    def value_and_grad(self, x: Floats, /, *operands: Tensor) -> tuple[Floats, Floats]:
        """The log density and its gradient in NumPy, of the shapes (...) and (..., n) for x of (..., n)."""
        batch_rank = x.ndim - 1
        indices = self.split(operands).indices
        primals = self._numpy_primals(x, operands)
        value, *saved = evaluate(self.forward(primals), batch_rank)
        if self.is_fused:
            [gradient] = saved
        else:
            [gradient] = evaluate(self.backward(primals, saved, np.ones_like(value)), batch_rank)
        gradient = gradient[..., : x.shape[-1]]
        if not self.priors:
            return value, gradient
        log_prior, gradient, _ = evaluate(prior_term(self.priors, indices, x, gradient), batch_rank)
        return value + log_prior, gradient

    def hessian(self, x: Floats, /, *operands: Tensor) -> Floats:
        """The (n, n) Hessian in NumPy, from the kernel's dense rule or else from its products."""
        primals = self._numpy_primals(x, operands)
        size = len(x)
        if self.kernel.has(Rule.hessian):
            block = self.position * len(primals) + self.position
            [hessian] = evaluate(Term(self.kernel, Rule.hessian, (block,), primals))
        else:
            [hessian] = evaluate(self._all_products(primals), batch_rank=1)
        hessian = hessian[:size, :size]
        if self.priors:
            indices = self.split(operands).indices
            *_, curvature = evaluate(prior_term(self.priors, indices, x, np.zeros(size)))
            hessian[np.diag_indices(size)] += curvature
        return hessian

    def split(self, operands: Sequence[Tensor]) -> Operands:
        """Sorts a flat list of operands by what they are."""
        count = self.kernel.description.n_primals - 1
        if self.has_tail:
            return Operands(operands[:count], operands[count], operands[count + 1 :])
        return Operands(operands[:count], None, operands[count:])

    def arrange(self, whole: Tensor, others: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The kernel's primals in order, from the one that holds x and the others."""
        return *others[: self.position], whole, *others[self.position :]

    @property
    def is_fused(self) -> bool:
        """Whether one call of the kernel gives both the value and the gradient."""
        return self.kernel.has(Rule.value_and_grad)

    def forward(self, primals: tuple[Tensor, ...]) -> Term:
        """The term that gives the value, and then the gradient if the kernel is fused, or else residuals."""
        described = self.kernel.description
        first = described.n_values
        if self.is_fused:
            return Term(self.kernel, Rule.value_and_grad, (0, first + self.position), primals)
        return Term(self.kernel, Rule.value, (0, *range(first, first + described.n_residuals)), primals)

    def backward(self, primals: tuple[Tensor, ...], residuals: Sequence[Tensor], one: Tensor) -> Term:
        """The term that gives the gradient of a kernel that isn't fused, from `forward`'s residuals."""
        return Term(self.kernel, Rule.vjp, (self.position,), primals, tuple(residuals), {0: one})

    def _all_products(self, primals: tuple[Tensor, ...]) -> Term:
        """A batch of Hessian-vector products, one along each axis."""
        shared = tuple(primal[None] for primal in primals)
        axes = np.eye(primals[self.position].shape[0])
        term = Term(
            self.kernel, Rule.hvp, (self.position,), shared, (), {0: np.ones(1)}, {self.position: axes}
        )
        saving = term.saving()
        if not saving.wanted:
            return term
        return replace(term, residuals=tuple(evaluate(saving, batch_rank=1)))

    def _numpy_primals(self, x: Floats, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The kernel's primals with the batch axes of x, of length 1 in those that are shared."""
        others, tail, _ = self.split(operands)
        batch = x.shape[:-1]
        if tail is not None:
            x = np.concatenate([x, np.broadcast_to(np.asarray(tail), batch + tail.shape)], axis=-1)
        return self.arrange(x, [np.asarray(primal)[(np.newaxis,) * len(batch)] for primal in others])
