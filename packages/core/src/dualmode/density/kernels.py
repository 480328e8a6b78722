"""A model's log density apart from its numbers, so that models of one shape share compiled code."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dualmode.contract import Kernel, Rule, Term, evaluate, frontend_for
from dualmode.density.priors import Distribution


@dataclass(frozen=True)
class Density:
    """A function of the kernel's inputs x, the table, the data, and the indices that each prior is on."""

    kernel: Kernel
    priors: tuple[Distribution, ...] = ()

    def __call__(self, x: Any, table: Any, data: Any, *indices: Any) -> Any:
        """In JAX or PyTensor."""
        total, frontend = self.kernel(x, table, data)[0], frontend_for(x, data)
        for prior, index in zip(self.priors, indices, strict=True):
            total += prior.log_density(frontend.as_array(x)[..., index], frontend.xp).sum(-1)
        return total

    def value_and_grad(self, x: np.ndarray, table: Any, data: Any, *indices: Any) -> tuple[Any, np.ndarray]:
        """In NumPy. Leading axes of x are a batch."""
        shared = (None,) * (x.ndim - 1)
        term = Term(self.kernel, Rule.value_and_grad, (0, 1), (x, table[shared], data[shared]))
        value, gradient = evaluate(term, len(shared))
        for prior, index in zip(self.priors, indices, strict=True):
            value = value + prior.log_density(x[..., index], np).sum(-1)
            gradient[..., index] += prior.derivatives(x[..., index], np)[0]
        return value, gradient

    def hessian(self, x: np.ndarray, table: Any, data: Any, *indices: Any) -> np.ndarray:
        """In NumPy, at one point."""
        [hessian] = evaluate(Term(self.kernel, Rule.hessian, (0,), (x, table, data)))
        for prior, index in zip(self.priors, indices, strict=True):
            hessian[index, index] += prior.derivatives(x[index], np)[1]
        return hessian
