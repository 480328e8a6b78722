"""What a posterior keeps of a PyMC model."""

import math
from collections.abc import Sequence

import numpy as np
from pymc.backends.arviz import find_constants, find_observations
from pymc.util import get_default_varnames

from dualmode.plugin import Draws, Floats, Naming, Posterior, make_posterior
from dualmode_pymc.flat import FlatModel, compile_briefly


class Recorder:
    """Turns draws of a model's vector into its free and deterministic variables, and its log-likelihood.

    It is tried at `start`, so that every name and shape is known before a run.
    """

    def __init__(self, flat: FlatModel, start: Floats, *, log_likelihood: bool) -> None:
        model = flat.model
        vector = flat.vector()
        variables = list(get_default_varnames(model.unobserved_value_vars, include_transformed=False))
        scored = model.observed_RVs if log_likelihood else []
        terms = model.logp(scored, sum=False) if scored else []
        self._variable_names = [variable.name for variable in variables]
        self._term_names = [rv.name for rv in scored]
        self._evaluate = compile_briefly([vector], flat.at([*variables, *terms], vector))
        self._observed = find_observations(model)
        self._constant = find_constants(model)

        of_variables, of_terms = self._by_name(self._evaluate(start))
        self.size = sum(map(np.size, [*of_variables.values(), *of_terms.values()]))
        """How many numbers one draw takes."""
        arrays = of_terms | self._observed | self._constant | of_variables
        self.shapes = {name: np.shape(array) for name, array in arrays.items()}
        self.labels = {
            name: {dim or f"{name}_dim_{axis}": model.coords.get(dim) for axis, dim in enumerate(dims)}
            for name, dims in model.named_vars_to_dims.items()
        }

    def posterior(self, draws: Draws, naming: Naming) -> Posterior:
        *leading, size = draws.positions.shape
        by_draw = map(self._evaluate, draws.positions.reshape(math.prod(leading), size))
        by_output = zip(*by_draw, strict=True)
        variables, terms = self._by_name([np.reshape(rows, (*leading, *rows[0].shape)) for rows in by_output])
        return make_posterior(
            variables,
            draws.statistics,
            naming=naming,
            attrs=draws.attributes,
            observed=self._observed,
            constant=self._constant,
            log_likelihood=terms,
        )

    def _by_name(self, outputs: Sequence[np.ndarray]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The variables, and the log-likelihood's terms."""
        count = len(self._variable_names)
        return (
            dict(zip(self._variable_names, outputs[:count], strict=True)),
            dict(zip(self._term_names, outputs[count:], strict=True)),
        )
