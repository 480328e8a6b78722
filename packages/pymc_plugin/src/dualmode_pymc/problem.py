"""A PyMC model as a `Problem`: its log density over one vector of unconstrained values."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pymc as pm
from pytensor.gradient import NullTypeGradError
from pytensor.graph.utils import MethodNotDefined
from pytensor.tensor import TensorVariable

from dualmode.plugin import Density, Floats, MissingRuleError, Problem, Tensor, entry_names
from dualmode_pymc.flat import FlatModel, compile_briefly, parameter_names


@dataclass(frozen=True, eq=False)
class GraphFormula:
    """A log density from a PyMC model's own graph.

    From NumPy it runs without JAX, which a forked chain could not use.
    """

    flat: FlatModel

    is_thread_safe = False  # a compiled PyTensor function has one set of buffers

    def __call__(self, x: TensorVariable, /, *operands: Tensor) -> TensorVariable:
        [logp] = self.flat.at([self.flat.model.logp()], x)
        return logp

    def value_and_grad(self, x: Floats, /, *operands: Tensor) -> tuple[Floats, Floats]:
        by_row = [self._first_order(row) for row in x.reshape(-1, x.shape[-1])]
        values, gradients = zip(*by_row, strict=True)
        return np.array(values, float).reshape(x.shape[:-1]), np.array(gradients, float).reshape(x.shape)

    def hessian(self, x: Floats, /, *operands: Tensor) -> Floats:
        return np.array(self._second_order(x), float)

    @functools.cached_property
    def _first_order(self) -> Callable[[Floats], list[Floats]]:
        vector = self.flat.vector()
        return compile_briefly([vector], list(self.flat.value_and_grad(vector)))

    @functools.cached_property
    def _second_order(self) -> Callable[[Floats], Floats]:
        vector = self.flat.vector()
        try:
            hessian = self.flat.hessian(vector)
        except (NullTypeGradError, MethodNotDefined, NotImplementedError) as error:  # an Op has no derivative
            raise MissingRuleError(str(error)) from error
        return compile_briefly([vector], hessian)


class ModelProblem(Problem):
    """The model's free variables, one after another, starting at a point of unconstrained values."""

    def __init__(self, model: pm.Model, point: Mapping[str, Floats]) -> None:
        self.flat = FlatModel(model, {value.name: point[value.name].shape for value in model.value_vars})
        super().__init__(
            self._in_jax, self.flat.ravel(point), names=entry_names(self.flat.shapes, parameter_names(model))
        )
        self._graph = Density(GraphFormula(self.flat))

    def density(self, *, in_jax: bool = False) -> Density:
        if not in_jax:
            return self._graph
        if not self._densities:
            from pymc.sampling.jax import get_jaxified_graph  # which sets JAX's precision to PyTensor's

            vector = self.flat.vector()
            self._converted = get_jaxified_graph([vector], [self._graph(vector)])
        return super().density(in_jax=True)

    def _in_jax(self, x: Tensor) -> Tensor:
        [logp] = self._converted(x)
        return logp
