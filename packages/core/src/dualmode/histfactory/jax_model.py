"""A loaded HistFactory model, with its JAX functions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from dualmode.contract import frontend_for
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.kernel.kernels import yields_kernel
from dualmode.histfactory.likelihood import Likelihood, combined, normal_widths, packed_by_sample
from dualmode.histfactory.released import ReleasedMembers
from dualmode.histfactory.replacement import joined
from dualmode.histfactory.toys import draw_counts


@dataclass(frozen=True, eq=False, repr=False)
class Model(ReleasedMembers):
    """A HistFactory likelihood, with the parameter names of its file's format. `load` makes one.

    It is a pytree, so it can be an argument of a jitted function. In every method, leading axes of
    `pars` and of the data broadcast against each other, and the whole batch is one native call.

    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> value, gradient = jax.value_and_grad(model.logpdf)(model.init)
    >>> gradient.shape == (len(model.par_names),)
    True
    """

    def logpdf(self, pars: ArrayLike, data: ArrayLike | None = None) -> jax.Array:
        """Returns the log-likelihood, constraints and constants included; -inf where a rate is impossible.

        `pars` is (..., n_pars), and `data` is (..., n_bins + n_constraints), by default the observed data.
        The result has the leading axes alone.
        """
        inputs, given = self.inputs(pars), self.observed() if data is None else data
        observed = frontend_for(inputs, given).as_float(given)
        return cast(jax.Array, self.formula(inputs, self.table, observed, *self.prior_indices))

    def main_logpdf(self, pars: ArrayLike, counts: ArrayLike | None = None) -> jax.Array:
        """Returns the sum of the bins' Poisson terms, without the constraints. `counts` is (..., n_bins)."""
        inputs, given = self.inputs(pars), self.counts if counts is None else counts
        observed = frontend_for(inputs, given).as_float(given)
        [total] = self.density_kernel(constrained=False)(inputs, self.table, observed)
        return total

    def expected_yields(self, pars: ArrayLike) -> jax.Array:
        """Returns each bin's rate, (..., n_bins).

        >>> from dualmode import histfactory
        >>> model = histfactory.load(histfactory.example())
        >>> model.expected_yields(np.tile(model.init, (3, 1))).shape
        (3, 36)
        """
        [rates] = self.yields_kernel(self.inputs(pars), self.table)
        return rates

    def expected_yields_by_sample(self, pars: ArrayLike) -> dict[str, jax.Array]:
        """Returns each sample's share of `expected_yields`, (..., n_bins); 0 in the channels that lack it."""
        sizes, table = packed_by_sample(self.binned)
        [rates] = yields_kernel(sizes)(self.inputs(pars), table)
        return self._by_sample(rates)

    def expected_data(self, pars: ArrayLike) -> jax.Array:
        """Returns the Asimov data, (..., n_bins + n_constraints): the rates, and then the auxiliary data."""
        point = jnp.asarray(frontend_for().as_float(pars))
        return jnp.asarray(joined([self.expected_yields(point), self.auxiliary(point)], jnp))

    def sample_data(self, key: jax.Array, pars: ArrayLike) -> jax.Array:
        """Draws one toy data set for each row of `pars`, as (..., n_bins + n_constraints).

        A bin whose rate is negative gets NaN.
        """
        mean = self.expected_data(pars)
        widths = np.asarray(normal_widths(self), mean.dtype)
        count_key, normal_key = jax.random.split(key)
        normal = mean + widths * jax.random.normal(normal_key, mean.shape, mean.dtype)
        return jnp.where(widths > 0, normal, draw_counts(count_key, mean))

    def fisher_information(self, pars: ArrayLike) -> jax.Array:
        """Returns the expected information, (..., n_pars, n_pars): minus the Hessian at the Asimov data."""
        point = jnp.asarray(frontend_for().as_float(pars))
        flat, inputs = self.flattened(point)
        hessian = jnp.vectorize(jax.hessian(flat.logpdf), signature="(p),(d)->(p,p)")
        size = len(self.par_names)
        return -hessian(inputs, self.expected_data(point))[..., :size, :size]


jax.tree_util.register_dataclass(
    Model, data_fields=["table", "data", "yields"], meta_fields=["binned", "sizes", "is_asimov"]
)


def load(
    source: object,
    *,
    measurement: str | None = None,
    poi: str | None = None,
    patchset: object = None,
    patch: object = None,
    normsys: str | None = None,
    histosys: str | None = None,
    mass: float | None = None,
    signals: str | None = None,
) -> Model:
    """Loads a model from a path, a dict, a `pyhf.Workspace` or a `pyhf.Model`.

    A file may be pyhf JSON, HS3, the top file of HistFactory XML, or a Combine datacard. A datacard takes a
    `mass` for its `$MASS`, and `signals="each"` for a strength per signal process in place of one for all.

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
    return Model.of(read_model(source, patchset=patchset, patch=patch, mass=mass, signals=signals, **choices))


def combine(
    models: Iterable[Likelihood] | Mapping[str, Likelihood],
    *,
    apart: str | Iterable[str] = (),
    poi: str | None = None,
) -> Model:
    """Joins several analyses into one model, in which parameters of one name are shared, constrained once.

    Those that match a pattern of `apart` stay each model's own, as do constrained per-bin factors. If such a
    name is in several models it becomes `"label/name"`. The labels are a dict's keys, which then start each
    channel's name too, or else 1, 2 and so on. `poi` defaults to the first model's.

    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> both = combine({"2017": model, "2018": model}, apart="lumi")
    >>> both.n_bins == 2 * model.n_bins, [name for name in both.par_names if "lumi" in name]
    (True, ['2017/lumi', '2018/lumi'])
    """
    return combined(Model, models, apart, poi)
