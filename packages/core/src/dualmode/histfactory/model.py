"""A loaded HistFactory model."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from dualmode.contract import Kernel, Rule, Term, evaluate, frontend_for
from dualmode.errors import InputError
from dualmode.histfactory import poisson, reference
from dualmode.histfactory.parameters import Constraint
from dualmode.histfactory.spec import Spec
from dualmode.histfactory.table import Sizes


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A HistFactory likelihood, with pyhf's parameter names and order. `load` makes one.

    It is a pytree, so it can be an argument of a jitted function. In every method, leading axes of
    `pars` and of the data broadcast against each other, and the whole batch is one native call.

    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> value, gradient = jax.value_and_grad(model.logpdf)(model.init)
    >>> gradient.shape == (len(model.par_names),)
    True
    """

    spec: Spec
    sizes: Sizes
    table: Any
    data: Any
    """The observed counts and then the auxiliary data; None if the source had no observations."""

    def logpdf(self, pars: ArrayLike, data: ArrayLike | None = None) -> jax.Array:
        """The log-likelihood, constraints and constants included; -inf where a rate is impossible.

        `pars` is (..., n_pars) and `data` is (..., n_bins + n_constraints).
        """
        return self._density(pars, self.observed() if data is None else data, constrained=True)

    def main_logpdf(self, pars: ArrayLike, counts: ArrayLike | None = None) -> jax.Array:
        """The Poisson terms of the bins alone. `counts` is (..., n_bins)."""
        return self._density(pars, self.counts if counts is None else counts, constrained=False)

    def expected_yields(self, pars: ArrayLike) -> jax.Array:
        """One rate per bin: (..., n_bins)."""
        return self.yields_kernel(frontend_for(pars).as_float(pars), self.table)[0]

    def expected_data(self, pars: ArrayLike) -> jax.Array:
        """Asimov data: the rates, and then what each constraint expects."""
        pars = jnp.asarray(frontend_for().as_float(pars))
        rates = self.expected_yields(pars)
        index = np.array([c.index for c in self.constraints], int)
        factors = np.array([c.factor for c in self.constraints], rates.dtype)
        return jnp.concatenate([rates, pars[..., index] * factors], axis=-1)

    def sample_data(self, key: jax.Array, pars: ArrayLike) -> jax.Array:
        """One toy per row of `pars`, auxiliary data included. A bin whose rate is negative gets NaN."""
        mean = self.expected_data(pars)
        widths = [0.0] * self.n_bins + [c.width if c.kind == "normal" else 0.0 for c in self.constraints]
        width = np.array(widths, mean.dtype)
        count_key, normal_key = jax.random.split(key)
        normal = mean + width * jax.random.normal(normal_key, mean.shape, mean.dtype)
        return jnp.where(width > 0, normal, poisson.draw(count_key, mean))

    def fisher_information(self, pars: ArrayLike) -> jax.Array:
        """The expected information, (..., n_pars, n_pars): minus the Hessian at the Asimov data."""
        pars = jnp.asarray(frontend_for().as_float(pars))
        hessian = jnp.vectorize(jax.hessian(self.logpdf), signature="(p),(d)->(p,p)")
        return -hessian(pars, self.expected_data(pars))

    def with_data(self, data: ArrayLike) -> "Model":
        """The same model with other observed data: the counts and then the auxiliary data."""
        array = data if isinstance(data, jax.core.Tracer) else np.array(data, float)
        if array.shape != (self.sizes.data,):
            raise InputError(
                f"data has shape {array.shape}, and this model needs {self.n_bins} counts followed by "
                f"{len(self.constraints)} auxiliary data"
            )
        return replace(self, data=array)

    @property
    def par_names(self) -> list[str]:
        return list(self.spec.parameters.names)

    @property
    def init(self) -> np.ndarray:
        return self.spec.parameters.init.copy()

    @property
    def bounds(self) -> np.ndarray:
        """(n_pars, 2)"""
        return self.spec.parameters.bounds.copy()

    @property
    def fixed(self) -> np.ndarray:
        return self.spec.parameters.fixed.copy()

    @property
    def poi_index(self) -> int | None:
        """None if the measurement's POI is no parameter, as in background-only workspaces."""
        return self.spec.poi_index

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """One per constrained parameter, in the order of the auxiliary data."""
        return self.spec.parameters.constraints

    @property
    def n_bins(self) -> int:
        return self.spec.n_bins

    @property
    def channel_slices(self) -> dict[str, slice]:
        """Where each channel lies among the bins."""
        return dict(self.spec.channel_slices)

    @property
    def bin_names(self) -> list[str]:
        return [f"{channel.name}[{i}]" for channel in self.spec.channels for i in range(channel.n_bins)]

    @property
    def counts(self) -> Any:
        """The observed counts, as floats."""
        return self.observed()[..., : self.n_bins]

    def observed(self) -> Any:
        """`data`, or an error if there are none."""
        if self.data is None:
            raise InputError("a pyhf.Model has no observations; pass the data, or use model.with_data(data)")
        return self.data

    @property
    def yields_kernel(self) -> Kernel:
        """Its primals are the parameters and `table`."""
        return Kernel(
            "histfactory.yields", tuple(self.sizes), ((self.sizes.pars,), (None,)), reference.yields
        )

    def density_kernel(self, *, constrained: bool = True) -> Kernel:
        """Its primals are the parameters, `table` and the data."""
        cores = (self.sizes.pars,), (None,), (self.sizes.data if constrained else self.sizes.bins,)
        return Kernel("histfactory.logpdf", (*self.sizes, int(constrained)), cores, reference.logpdf)

    def numpy_yields(self, pars: ArrayLike | None = None) -> np.ndarray:
        """`expected_yields` in float64 NumPy, without starting JAX; by default at `init`."""
        pars = np.asarray(self.init if pars is None else pars, float)
        table = np.reshape(self.table, (1,) * (pars.ndim - 1) + (-1,))
        return evaluate(Term(self.yields_kernel, Rule.value, (0,), (pars, table)), pars.ndim - 1)[0]

    def check_bounds(self, *given: np.ndarray) -> None:
        """Raises an error that names the parameter if a free one starts outside its bounds.

        It checks the workspace's own start, bounds and fixed flags, unless given three others.
        """
        rows = given or (self.init, self.bounds, self.fixed)
        for name, value, (low, high), fixed in zip(self.par_names, *rows, strict=True):
            if not (fixed or low <= value <= high):
                raise InputError(
                    f"parameter {name!r} starts at {value:g}, outside its bounds [{low:g}, {high:g}]; "
                    "change its 'inits' or 'bounds' in the measurement"
                )

    def check_rates(self, pars: ArrayLike | None = None) -> None:
        """Raises an error that names the channel and bin if the likelihood is 0 at a starting point."""
        rates = self.numpy_yields(pars)
        counts = np.asarray(self.counts)
        for channel, bins in self.spec.channel_slices.items():
            for i, (rate, count) in enumerate(zip(rates[bins], counts[bins], strict=True)):
                if not (0 <= count < np.inf and (0 < rate < np.inf or rate == count == 0)):
                    raise InputError(
                        f"channel {channel!r}, bin {i}: {count:g} observed where the starting point expects "
                        f"{rate:g}, so the likelihood is 0; correct the bin's yields or the starting values"
                    )

    def _density(self, pars: Any, data: Any, *, constrained: bool) -> jax.Array:
        as_float = frontend_for(pars, data).as_float
        return self.density_kernel(constrained=constrained)(as_float(pars), self.table, as_float(data))[0]

    def __repr__(self) -> str:
        return repr(self.spec).replace("Spec", "histfactory.Model", 1)


jax.tree_util.register_dataclass(Model, data_fields=["table", "data"], meta_fields=["spec", "sizes"])
