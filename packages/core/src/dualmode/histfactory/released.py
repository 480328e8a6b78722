"""Members that a released `Model` has, and that dualmode itself reaches in other ways."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Floats, Mask, Tensor
from dualmode.density.kernels import KernelFormula
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.model.binned import BinnedModel


class ReleasedMembers(Likelihood):
    """The members of `Model` that only keep programs working. New code uses `as_problem` and `binned`."""

    @classmethod
    def from_spec(cls, spec: BinnedModel) -> Self:
        """Packs a neutral model, as `of` does."""
        return cls.of(spec)

    @property
    def spec(self) -> BinnedModel:
        """The neutral model, which is also `binned`."""
        return self.binned

    @property
    def kinked(self) -> Mask:
        """Whether each parameter's slope may jump at 0, (n_pars,)."""
        return self.binned.kinked.copy()

    @property
    def density(self) -> KernelFormula:
        """`logpdf`, as a function of `inputs(pars)` and `operands(data)`."""
        return self.formula

    def operands(self, data: Tensor | None = None) -> tuple[Tensor, ...]:
        """Returns the arguments of `density` after the inputs: the table, the data and the prior indices."""
        return self.table, self.observed() if data is None else data, *self.prior_indices

    def numpy_operands(self, data: Tensor | None = None) -> tuple[Tensor, ...]:
        """Returns `operands(data)` as NumPy arrays."""
        table, observed, *indices = self.operands(data)
        return np.asarray(table), np.asarray(observed, float), *indices

    def numpy_inputs(self, pars: ArrayLike) -> Floats:
        """Returns `inputs(pars)` as a float64 NumPy array."""
        return self._numpy_inputs(pars)

    def check_bounds(self, *start_bounds_fixed: np.ndarray) -> None:
        """Raises an error that names the parameter if a free one starts outside its bounds."""
        arrays = start_bounds_fixed or (self.init, self.bounds, self.fixed)
        self._problem_without_data().check_bounds(*arrays)
