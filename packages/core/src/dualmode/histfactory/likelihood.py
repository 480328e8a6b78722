"""The part of a model that needs no JAX: its parameters, its data, its variations and NumPy evaluation."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dualmode.contract import Kernel, Rule, Term, evaluate, frontend_for, is_traced
from dualmode.density.kernels import Density
from dualmode.errors import InputError
from dualmode.histfactory import replacement
from dualmode.histfactory.formats.pyhf_json.parameters import Constraint
from dualmode.histfactory.kernel.packing import pack
from dualmode.histfactory.kernel.table import Sizes
from dualmode.histfactory.model import overrides
from dualmode.histfactory.model.binned import Spec


@dataclass(frozen=True, eq=False, repr=False)
class Likelihood:
    """`Model` adds the JAX functions to this. Commands that can do without them start a second sooner."""

    spec: Spec
    sizes: Sizes
    table: Any
    data: Any
    """The observed counts and then the auxiliary data; None if the source had no observations."""
    yields: tuple[Any, ...] = ()
    """What `with_yields` was given, in the order of `spec.replaced`."""

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec, *pack(spec), spec.data)

    def with_data(self, data: Any) -> Self:
        """The same model with other observed data: the counts and then the auxiliary data."""
        array = frontend_for().as_float(data) if is_traced(data) else np.array(data, float)
        if array.shape != (self.sizes.data,):
            raise InputError(
                f"data has shape {array.shape}, and this model needs {self.n_bins} counts followed by "
                f"{len(self.constraints)} auxiliary data"
            )
        return replace(self, data=array)

    def with_yields(self, yields: Mapping[str, Any]) -> Self:
        """The same model with other nominal yields for some samples, differentiable in those.

        Each array has one entry per bin of the channels that have the sample, or one per bin of the model;
        leading axes are a batch. `{sample: {channel: yields}}` replaces some channels only. A sample's
        histosys shifts scale with it bin by bin, and constraint widths stay as they are.
        """
        merged = dict(zip(self.spec.replaced, self.yields, strict=True))
        for place, values in replacement.by_place(self.spec, yields).items():
            merged.pop(place, None)  # where two overlap, the later one counts
            merged[place] = values
        return type(self)(*replacement.repacked(self.spec, tuple(merged)), self.data, tuple(merged.values()))

    def with_priors(self, priors: Mapping[str, str | float]) -> Self:
        """The same model with priors such as `"HalfNormal(2)"`, or fixed values, by parameter name.

        A prior replaces the parameter's bounds and constraint term, and `logpdf` then includes it.
        """
        if not priors:
            return self
        spec = overrides.with_priors(self.spec, priors)
        remaining = {constraint.index for constraint in spec.parameters.constraints}
        kept = np.array([True] * self.n_bins + [c.index in remaining for c in self.constraints])
        return type(self)(spec, *pack(spec), None if self.data is None else self.data[kept], self.yields)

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
    def held(self) -> np.ndarray:
        """Fixed, or with no room between its bounds."""
        return self.fixed | (self.bounds[:, 0] == self.bounds[:, 1])

    @property
    def kinked(self) -> np.ndarray:
        """The parameters whose slope may jump at 0, under code0 or code1."""
        spec, kinked = self.spec, np.zeros(len(self.fixed), bool)
        if spec.normsys == "code1" or spec.histosys == "code0":
            for name, kind in spec.parameters.kinds.items():
                kinked[spec.parameters.slices[name]] = kind in ("histosys", "normsys")
        return kinked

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

    def free_poi(self) -> int:
        """`poi_index`, or an error if there is no POI to set a limit on."""
        if self.poi_index is None:
            raise InputError(
                f"a limit needs a POI, and the measurement's, {self.spec.measurement.config.poi!r}, is not "
                "one parameter here; apply a signal patch, or name one with --poi (poi= in Python)"
            )
        if self.held[self.poi_index]:
            raise InputError(
                f"the POI {self.par_names[self.poi_index]!r} is fixed, so it has no limit; free it, or name "
                "another with --poi (poi= in Python)"
            )
        return self.poi_index

    @property
    def yields_kernel(self) -> Kernel:
        """Its primals are `inputs(pars)` and `table`."""
        return _yields_kernel(self.sizes)

    def density_kernel(self, *, constrained: bool = True) -> Kernel:
        """Its primals are `inputs(pars)`, `table` and the data."""
        cores = (self.sizes.pars,), (None,), (self.sizes.data if constrained else self.sizes.bins,)
        return Kernel("histfactory.logpdf", (*self.sizes, int(constrained)), cores, _reference_logpdf)

    @property
    def density(self) -> Density:
        """`logpdf`, as a function of `inputs(pars)` and `operands(data)`."""
        return Density(self.density_kernel(), tuple(prior for _, prior in self.spec.priors))

    def operands(self, data: Any = None) -> tuple[Any, ...]:
        indices = (np.array(index, np.int32) for index, _ in self.spec.priors)
        return self.table, self.observed() if data is None else data, *indices

    def numpy_operands(self, data: Any = None) -> tuple[np.ndarray, ...]:
        table, data, *indices = self.operands(data)
        return np.asarray(table), np.asarray(data, float), *indices

    def inputs(self, pars: Any) -> Any:
        """What the kernels take: the parameters and then any replaced yields, in JAX or PyTensor."""
        frontend = frontend_for(pars, *self.yields)
        parts = [frontend.as_float(x) for x in (pars, *self.yields)]
        return self._joined(frontend.ready_to_join(parts) if self.yields else parts, frontend.xp)

    def numpy_inputs(self, pars: Any) -> np.ndarray:
        return self._joined([np.asarray(x, float) for x in (pars, *self.yields)], np)

    def _joined(self, parts: list[Any], xp: Any) -> Any:
        if not self.yields:
            return parts[0]
        n = len(self.spec.parameters.names)
        if (shape := replacement.static_shape(parts[0]))[-1:] not in ((n,), (None,)):
            raise ValueError(f"pars has shape {shape}; its last axis must be {n} long")
        return replacement.joined(parts, xp)

    def flattened(self, pars: Any) -> tuple[Self, Any]:
        """For a framework that must see every variable: a model of `inputs(pars)` alone, and those."""
        return replace(self, yields=()) if self.yields else self, self.inputs(pars)

    def numpy_yields(self, pars: Any = None) -> np.ndarray:
        """`expected_yields` in float64 NumPy, without starting JAX; by default at `init`."""
        return self._numpy_rates(pars, self.sizes, self.table)

    def numpy_yields_by_sample(self, pars: Any = None) -> dict[str, np.ndarray]:
        return self._by_sample(self._numpy_rates(pars, *_packed_by_sample(self.spec)))

    def _numpy_rates(self, pars: Any, sizes: Sizes, table: Any) -> np.ndarray:
        x = self.numpy_inputs(self.init if pars is None else pars)
        table = np.reshape(table, (1,) * (x.ndim - 1) + (-1,))
        return evaluate(Term(_yields_kernel(sizes), Rule.value, (0,), (x, table)), x.ndim - 1)[0]

    def _apply_by_sample(self, inputs: Any) -> dict[str, Any]:
        sizes, table = _packed_by_sample(self.spec)
        return self._by_sample(_yields_kernel(sizes)(inputs, table)[0])

    def _by_sample(self, rates: Any) -> dict[str, Any]:
        n = self.n_bins
        return {name: rates[..., i * n : (i + 1) * n] for i, name in enumerate(self.spec.sample_names)}

    def _auxiliary(self, pars: Any) -> Any:
        """What each constraint expects."""
        index = np.array([c.index for c in self.constraints], int)
        return pars[..., index] * np.array([c.factor for c in self.constraints], pars.dtype)

    def numpy_expected_data(self, pars: Any) -> np.ndarray:
        return replacement.joined([self.numpy_yields(pars), self._auxiliary(np.asarray(pars, float))], np)

    def check_bounds(self, *given: np.ndarray) -> None:
        """Raises an error that names the parameter if a free one starts outside its bounds.

        It checks the workspace's own start, bounds and fixed flags, unless given three others.
        """
        rows = given or (self.init, self.bounds, self.fixed)
        for name, value, (low, high), fixed in zip(self.par_names, *rows, strict=True):
            if not (fixed or low <= value <= high):
                raise InputError(
                    f"parameter {name!r} starts at {value:g}, outside its bounds [{low:g}, {high:g}]; "
                    + ("move the start" if given else "change its 'inits' or 'bounds' in the measurement")
                )

    def check_rates(self, pars: Any = None) -> None:
        """Raises an error that names the channel and bin if the likelihood is 0 at a starting point."""
        if any(x.ndim > 1 for x in self.yields):
            raise InputError(
                "this takes one model, and the replaced yields are a batch; give one row at a time"
            )
        rates = self.numpy_yields(pars)
        counts = np.asarray(self.counts)
        for channel, bins in self.spec.channel_slices.items():
            for i, (rate, count) in enumerate(zip(rates[bins], counts[bins], strict=True)):
                if not (0 <= count < np.inf and (0 < rate < np.inf or rate == count == 0)):
                    raise InputError(
                        f"channel {channel!r}, bin {i}: {count:g} observed where the starting point expects "
                        f"{rate:g}, so the likelihood is 0; correct the bin's yields or the starting values"
                    )

    def __repr__(self) -> str:
        return repr(self.spec).replace("Spec", f"histfactory.{type(self).__name__}", 1)


@functools.lru_cache(maxsize=4)
def _packed_by_sample(spec: Spec) -> tuple[Sizes, np.ndarray]:
    return pack(spec, by_sample=True)


def _yields_kernel(sizes: Sizes) -> Kernel:
    return Kernel("histfactory.yields", tuple(sizes), ((sizes.pars,), (None,)), _reference_yields)


def _reference_yields(options: Sequence[int], *primals: Any) -> list[Any]:
    from dualmode.histfactory.kernel import from_table as reference

    return reference.yields(options, *primals)


def _reference_logpdf(options: Sequence[int], *primals: Any) -> list[Any]:
    from dualmode.histfactory.kernel import from_table as reference

    return reference.logpdf(options, *primals)
