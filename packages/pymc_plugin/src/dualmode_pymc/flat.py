"""A PyMC model's log density as a function of one vector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import graph_replace, vectorize_graph
from pytensor.tensor import TensorVariable


@dataclass(frozen=True)
class FlatModel:
    """The vector holds the variables in `shapes`, one after another."""

    model: pm.Model
    shapes: Mapping[str, tuple[int, ...]]

    def ravel(self, point: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([np.ravel(point[name]) for name in self.shapes]).astype(float)

    def at(self, outputs: Sequence[TensorVariable], vector: TensorVariable) -> list[TensorVariable]:
        """Graphs of the model's value variables, as graphs of the vector."""
        values, parts, start = {value.name: value for value in self.model.value_vars}, {}, 0
        for name, shape in self.shapes.items():
            part = vector[start : (start := start + int(np.prod(shape)))].reshape(shape)
            parts[values[name]] = values[name].type.filter_variable(part.astype(values[name].dtype))
        return graph_replace(list(outputs), parts, strict=False)

    def gradient(self, vector: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        [logp] = self.at([rewrite_pregrad(self.model.logp())], vector)
        return logp, pytensor.grad(logp, vector, disconnected_inputs="ignore")

    def hessian(self, vector: TensorVariable) -> TensorVariable:
        """All Hessian-vector products as one batch, which a kernel can answer from its dense rule."""
        direction = vector.type()
        product = pytensor.grad(
            (self.gradient(vector)[1] * direction).sum(), vector, disconnected_inputs="ignore"
        )
        return vectorize_graph(product, {direction: pt.as_tensor_variable(np.eye(vector.type.shape[0]))})

    def vector(self) -> TensorVariable:
        return pt.tensor(
            "vector", dtype="float64", shape=(sum(int(np.prod(s)) for s in self.shapes.values()),)
        )


def compile_briefly(inputs: Sequence[TensorVariable], outputs: Any) -> Callable[..., Any]:
    """For a function that is called too few times to repay Numba's compilation."""
    mode = pytensor.compile.mode.Mode("py", "fast_run").excluding("fusion", "inplace", "cxx_only", "BlasOpt")
    return pm.compile(list(inputs), outputs, mode=mode, on_unused_input="ignore")
