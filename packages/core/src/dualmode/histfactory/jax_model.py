"""A loaded HistFactory model."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from dualmode.contract import frontend_for
from dualmode.histfactory.formats.loading import load_spec
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.replacement import joined
from dualmode.histfactory.toys import draw_counts


@dataclass(frozen=True, eq=False, repr=False)
class Model(Likelihood):
    """A HistFactory likelihood, with pyhf's parameter names and order. `load` makes one.

    It is a pytree, so it can be an argument of a jitted function. In every method, leading axes of
    `pars` and of the data broadcast against each other, and the whole batch is one native call.

    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> value, gradient = jax.value_and_grad(model.logpdf)(model.init)
    >>> gradient.shape == (len(model.par_names),)
    True
    """

    def logpdf(self, pars: ArrayLike, data: ArrayLike | None = None) -> jax.Array:
        """The log-likelihood, constraints and constants included; -inf where a rate is impossible.

        `pars` is (..., n_pars) and `data` is (..., n_bins + n_constraints).
        """
        inputs, (table, data, *indices) = self.inputs(pars), self.operands(data)
        return self.density(inputs, table, frontend_for(inputs, data).as_float(data), *indices)

    def main_logpdf(self, pars: ArrayLike, counts: ArrayLike | None = None) -> jax.Array:
        """The Poisson terms of the bins alone. `counts` is (..., n_bins)."""
        inputs, counts = self.inputs(pars), self.counts if counts is None else counts
        kernel = self.density_kernel(constrained=False)
        return kernel(inputs, self.table, frontend_for(inputs, counts).as_float(counts))[0]

    def expected_yields(self, pars: ArrayLike) -> jax.Array:
        """One rate per bin: (..., n_bins)."""
        return self.yields_kernel(self.inputs(pars), self.table)[0]

    def expected_yields_by_sample(self, pars: ArrayLike) -> dict[str, jax.Array]:
        """Each sample's share of `expected_yields`: (..., n_bins), with 0 in the channels that lack it."""
        return self._apply_by_sample(self.inputs(pars))

    def expected_data(self, pars: ArrayLike) -> jax.Array:
        """Asimov data: the rates, and then what each constraint expects."""
        pars = jnp.asarray(frontend_for().as_float(pars))
        return joined([self.expected_yields(pars), self._auxiliary(pars)], jnp)

    def sample_data(self, key: jax.Array, pars: ArrayLike) -> jax.Array:
        """One toy per row of `pars`, auxiliary data included. A bin whose rate is negative gets NaN."""
        mean = self.expected_data(pars)
        widths = [0.0] * self.n_bins + [c.width if c.kind == "normal" else 0.0 for c in self.constraints]
        width = np.array(widths, mean.dtype)
        count_key, normal_key = jax.random.split(key)
        normal = mean + width * jax.random.normal(normal_key, mean.shape, mean.dtype)
        return jnp.where(width > 0, normal, draw_counts(count_key, mean))

    def fisher_information(self, pars: ArrayLike) -> jax.Array:
        """The expected information, (..., n_pars, n_pars): minus the Hessian at the Asimov data."""
        pars = jnp.asarray(frontend_for().as_float(pars))
        (flat, inputs), n = self.flattened(pars), len(self.par_names)
        hessian = jnp.vectorize(jax.hessian(flat.logpdf), signature="(p),(d)->(p,p)")
        return -hessian(inputs, self.expected_data(pars))[..., :n, :n]


jax.tree_util.register_dataclass(
    Model, data_fields=["table", "data", "yields"], meta_fields=["spec", "sizes"]
)


def load(
    source: Any,
    *,
    measurement: str | None = None,
    poi: str | None = None,
    patchset: Any = None,
    patch: Any = None,
    normsys: str | None = None,
    histosys: str | None = None,
) -> Model:
    """Loads a workspace from a path, a dict, a `pyhf.Workspace` or a `pyhf.Model`.

    `measurement` defaults to the first, and `poi` to the measurement's. With a `patchset`, `patch` is the
    name or the values of one of its patches; without, it is a JSON Patch or its path, or a list of such.
    `normsys` is "code4" or "code1", and `histosys` "code4p", "code0" or "code2". They default to the first
    of those, or to a `pyhf.Model`'s own. Anything wrong with the input raises `dualmode.InputError`.

    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> model.par_names[model.poi_index]
    'mu'
    """
    choices = {"measurement": measurement, "poi": poi, "normsys": normsys, "histosys": histosys}
    return Model.from_spec(load_spec(source, patchset=patchset, patch=patch, **choices))
