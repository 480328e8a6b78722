"""A PyMC model's log density as a function of one vector."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import graph_replace, vectorize_graph
from pytensor.tensor import TensorVariable

from dualmode_pymc.graphs import Shape


@dataclass(frozen=True)
class FlatModel:
    """A model's graphs over one vector, which holds the value variables in `shapes` one after another."""

    model: pm.Model
    shapes: Mapping[str, Shape]

    def ravel(self, point: Mapping[str, ArrayLike]) -> np.ndarray:
        return np.concatenate([np.ravel(point[name]) for name in self.shapes]).astype(float)

    def at(self, outputs: Sequence[TensorVariable], vector: TensorVariable) -> list[TensorVariable]:
        """Graphs of the model's value variables, as graphs of the vector."""
        values = {value.name: value for value in self.model.value_vars}
        parts = {}
        start = 0
        for name, shape in self.shapes.items():
            value = values[name]
            stop = start + math.prod(shape)
            parts[value] = value.type.filter_variable(vector[start:stop].reshape(shape).astype(value.dtype))
            start = stop
        return graph_replace(list(outputs), parts, strict=False)

    def value_and_grad(self, vector: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        [logp] = self.at([rewrite_pregrad(self.model.logp())], vector)
        return logp, pytensor.grad(logp, vector, disconnected_inputs="ignore")

    def hessian(self, vector: TensorVariable) -> TensorVariable:
        """All Hessian-vector products as one batch, which a kernel can answer from its dense rule."""
        _, gradient = self.value_and_grad(vector)
        direction = vector.type()
        product = pytensor.grad((gradient * direction).sum(), vector, disconnected_inputs="ignore")
        return vectorize_graph(product, {direction: pt.as_tensor_variable(np.eye(vector.type.shape[0]))})

    def vector(self) -> TensorVariable:
        """A new input to build graphs on."""
        size = sum(map(math.prod, self.shapes.values()))
        return pt.tensor("vector", dtype="float64", shape=(size,))


def brief_mode() -> pytensor.compile.mode.Mode:
    """A mode of compilation without Numba, for a function that is called too few times to repay it."""
    return pytensor.compile.mode.Mode("py", "fast_run").excluding("fusion", "inplace", "cxx_only", "BlasOpt")


def compile_briefly(
    inputs: Sequence[TensorVariable], outputs: TensorVariable | list[TensorVariable]
) -> Callable[..., Any]:
    """A function that returns an array or a list of them, as `outputs` is a variable or a list."""
    return pm.compile(list(inputs), outputs, mode=brief_mode(), on_unused_input="ignore")


def parameter_names(model: pm.Model) -> dict[str, Sequence[str]]:
    """The labels of each vector that `priors` made, by the name of its value variable."""
    labels = {}
    for rv in model.free_RVs:
        dims = model.named_vars_to_dims.get(rv.name, ())
        if len(dims) == 1 and str(dims[0]).startswith("free_"):
            labels[model.rvs_to_values[rv].name] = model.coords[dims[0]]
    return labels
