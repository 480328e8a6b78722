"""The part of a model that needs no JAX: its parameters, its data, its variations and NumPy evaluation."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Floats, Mask, Namespace, Tensor
from dualmode.contract import Kernel, Rule, Term, evaluate, frontend_for, is_traced
from dualmode.density.densities import Density
from dualmode.density.kernels import KernelFormula
from dualmode.errors import InputError
from dualmode.histfactory import replacement
from dualmode.histfactory.kernel.kernels import density_kernel, yields_kernel
from dualmode.histfactory.kernel.packing import Packed, pack
from dualmode.histfactory.kernel.table import Sizes
from dualmode.histfactory.model import overrides
from dualmode.histfactory.model.binned import BinnedModel
from dualmode.histfactory.model.parameters import Constraint
from dualmode.histfactory.problem import WorkspaceProblem

Rates = TypeVar("Rates", bound=Tensor)


@dataclass(frozen=True, eq=False, repr=False)
class Likelihood:
    """A binned model, packed for the kernels, with its data.

    `Model` adds the JAX functions to this. Commands that can do without them start a second sooner.
    """

    binned: BinnedModel
    sizes: Sizes
    table: Tensor
    data: Tensor | None
    """The observed counts and then the auxiliary data; None if the source had no observations."""
    yields: tuple[Tensor, ...] = ()
    """What `with_yields` was given, in the order of `binned.replaced`."""

    @classmethod
    def of(cls, binned: BinnedModel) -> Self:
        return cls(binned, *pack(binned), binned.data)

    # Variations

    def with_data(self, data: ArrayLike) -> Self:
        """The same model with other observed data: the counts and then the auxiliary data."""
        array = _as_floats(data)
        if array.shape != (self.sizes.data,):
            raise self._wrong_data(array)
        return replace(self, data=array)

    def with_yields(self, yields: Mapping[str, replacement.Yields]) -> Self:
        """The same model with other nominal yields for some samples, differentiable in those.

        Each array has one entry per bin of the channels that have the sample, or one per bin of the model;
        leading axes are a batch. `{sample: {channel: yields}}` replaces some channels only. A sample's
        histosys shifts scale with it bin by bin, and constraint widths stay as they are.
        """
        merged = dict(zip(self.binned.replaced, self.yields, strict=True))
        for place, values in replacement.by_place(self.binned, yields).items():
            merged.pop(place, None)  # where two overlap, the later one counts
            merged[place] = values
        binned, packed = replacement.repacked(self.binned, tuple(merged))
        return type(self)(binned, *packed, self.data, tuple(merged.values()))

    def with_priors(self, priors: Mapping[str, str | float]) -> Self:
        """The same model with priors such as `"HalfNormal(2)"`, or fixed values, by parameter name.

        A prior replaces the parameter's bounds and constraint term, and `logpdf` then includes it.
        """
        if not priors:
            return self
        binned = overrides.with_priors(self.binned, priors)
        remaining = {term.index for term in binned.parameters.constraints}
        kept = np.array([True] * self.n_bins + [term.index in remaining for term in self.constraints])
        return type(self)(binned, *pack(binned), None if self.data is None else self.data[kept], self.yields)

    def as_problem(self, data: ArrayLike | None = None) -> WorkspaceProblem:
        """What fits and samplers work on. Leading axes of `data` are a batch, which only a fit takes."""
        observed = _as_floats(self.observed() if data is None else data)
        if observed.shape[-1:] != (self.sizes.data,):
            raise self._wrong_data(observed)
        vectors = [observed]
        if self.yields:
            xp = frontend_for().xp if is_traced(self.yields) else np
            vectors.append(replacement.joined(list(map(_as_floats, self.yields)), xp))
        table = self.table if is_traced(self.table) else np.asarray(self.table)
        formula = replace(self.formula, has_tail=bool(self.yields))
        density = Density(formula, (table, *vectors, *self.prior_indices), tuple(range(1, 1 + len(vectors))))
        return WorkspaceProblem(replace(self, data=observed), density)

    def _wrong_data(self, data: Tensor) -> InputError:
        return InputError(
            f"data has shape {data.shape}, and this model needs {self.n_bins} counts followed by "
            f"{len(self.constraints)} auxiliary data"
        )

    # Parameters

    @property
    def par_names(self) -> list[str]:
        return list(self.binned.parameters.names)

    @property
    def init(self) -> Floats:
        return self.binned.parameters.init.copy()

    @property
    def bounds(self) -> Floats:
        """(n_pars, 2)"""
        return self.binned.parameters.bounds.copy()

    @property
    def fixed(self) -> Mask:
        return self.binned.parameters.fixed.copy()

    @property
    def held(self) -> Mask:
        """Fixed, or with no room between its bounds."""
        lower, upper = self.bounds.T
        return self.fixed | (lower == upper)

    @property
    def widths(self) -> Floats:
        """About how far each parameter can move: its constraint's width, if it has one."""
        widths = np.maximum(1, np.abs(self.init)) / 4
        for term in self.constraints:
            widths[term.index] = term.width
        for parameters, prior in self.binned.priors:
            widths[list(parameters)] = np.minimum(widths[list(parameters)], prior.width)
        return widths

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """One per constrained parameter, in the order of the auxiliary data."""
        return self.binned.parameters.constraints

    @property
    def poi_index(self) -> int | None:
        """None if the measurement's POI is no parameter, as in background-only workspaces."""
        return self.binned.poi_index

    def free_poi(self) -> int:
        """`poi_index`, or an error if there is no POI to set a limit on."""
        if self.poi_index is None:
            raise InputError(
                f"a limit needs a POI, and the measurement's, {self.binned.source.declared_poi!r}, is not "
                "one parameter here; apply a signal patch, or name one with --poi (poi= in Python)"
            )
        if self.held[self.poi_index]:
            raise InputError(
                f"the POI {self.par_names[self.poi_index]!r} is fixed, so it has no limit; free it, or name "
                "another with --poi (poi= in Python)"
            )
        return self.poi_index

    # Bins and data

    @property
    def n_bins(self) -> int:
        return self.binned.n_bins

    @property
    def channel_slices(self) -> dict[str, slice]:
        """Where each channel lies among the bins."""
        return dict(self.binned.channel_slices)

    @property
    def bin_names(self) -> list[str]:
        return list(self.binned.bin_names)

    @property
    def counts(self) -> Floats:
        """The observed counts, as floats."""
        return self.observed()[..., : self.n_bins]

    def observed(self) -> Tensor:
        """`data`, or an error if there are none."""
        if self.data is None:
            raise InputError("a pyhf.Model has no observations; pass the data, or use model.with_data(data)")
        return self.data

    # Kernels

    @property
    def yields_kernel(self) -> Kernel:
        """Its primals are `inputs(pars)` and `table`."""
        return yields_kernel(self.sizes)

    def density_kernel(self, *, constrained: bool = True) -> Kernel:
        """Its primals are `inputs(pars)`, `table` and the data."""
        return density_kernel(self.sizes, constrained=constrained)

    @property
    def formula(self) -> KernelFormula:
        """`logpdf`, as a function of `inputs(pars)`, `table`, the data and `prior_indices`."""
        return KernelFormula(
            self.density_kernel(), priors=tuple(each.distribution for each in self.binned.priors)
        )

    @property
    def prior_indices(self) -> list[Tensor]:
        return [np.array(each.parameters, np.int32) for each in self.binned.priors]

    def inputs(self, pars: ArrayLike | Tensor) -> Tensor:
        """What the kernels take: the parameters and then any replaced yields, in JAX or PyTensor."""
        frontend = frontend_for(pars, *self.yields)
        parts = [frontend.as_float(part) for part in (pars, *self.yields)]
        return self._joined(frontend.ready_to_join(parts) if self.yields else parts, frontend.xp)

    def flattened(self, pars: Tensor) -> tuple[Self, Tensor]:
        """For a framework that must see every variable: a model of `inputs(pars)` alone, and those."""
        return replace(self, yields=()) if self.yields else self, self.inputs(pars)

    def _joined(self, parts: Sequence[Tensor], xp: Namespace) -> Tensor:
        pars, size = parts[0], len(self.binned.parameters.names)
        if not self.yields:
            return pars
        shape = replacement.static_shape(pars)
        if shape[-1:] not in ((size,), (None,)):
            raise ValueError(f"pars has shape {shape}; its last axis must be {size} long")
        return replacement.joined(parts, xp)

    # Evaluation in NumPy

    def numpy_yields(self, pars: ArrayLike | None = None) -> Floats:
        """`expected_yields` in float64 NumPy, without starting JAX; by default at `init`."""
        return self._numpy_rates(pars, Packed(self.sizes, np.asarray(self.table)))

    def numpy_yields_by_sample(self, pars: ArrayLike | None = None) -> dict[str, Floats]:
        return self._by_sample(self._numpy_rates(pars, packed_by_sample(self.binned)))

    def numpy_expected_data(self, pars: ArrayLike) -> Floats:
        return np.asarray(
            replacement.joined([self.numpy_yields(pars), self._auxiliary(np.asarray(pars, float))], np)
        )

    def _numpy_rates(self, pars: ArrayLike | None, packed: Packed) -> Floats:
        parts = [np.asarray(part, float) for part in (self.init if pars is None else pars, *self.yields)]
        inputs = self._joined(parts, np)
        batch_rank = inputs.ndim - 1
        table = packed.table.reshape((1,) * batch_rank + (-1,))
        [rates] = evaluate(Term(yields_kernel(packed.sizes), Rule.value, (0,), (inputs, table)), batch_rank)
        return rates

    def _by_sample(self, rates: Rates) -> dict[str, Rates]:
        """From the rates of a table that was packed by sample."""
        starts = range(0, len(self.binned.sample_names) * self.n_bins, self.n_bins)
        pairs = zip(self.binned.sample_names, starts, strict=True)
        return {name: rates[..., start : start + self.n_bins] for name, start in pairs}

    def _auxiliary(self, pars: Tensor) -> Tensor:
        """What each constraint expects."""
        indices = np.array([term.index for term in self.constraints], int)
        return pars[..., indices] * np.array([term.factor for term in self.constraints], pars.dtype)

    def check_rates(self, pars: ArrayLike | None = None) -> None:
        """Raises an error that names the channel and bin if the likelihood is 0 at a starting point."""
        if any(values.ndim > 1 for values in self.yields):
            raise InputError(
                "this takes one model, and the replaced yields are a batch; give one row at a time"
            )
        rates, counts = self.numpy_yields(pars), np.asarray(self.counts)
        is_count = (counts >= 0) & (counts < np.inf)
        is_possible = is_count & (((rates > 0) & (rates < np.inf)) | ((rates == 0) & (counts == 0)))
        for channel, bins in self.binned.channel_slices.items():
            if not is_possible[bins].all():
                index = int(is_possible[bins].argmin())
                raise InputError(
                    f"channel {channel!r}, bin {index}: {counts[bins][index]:g} observed where the starting "
                    f"point expects {rates[bins][index]:g}, so the likelihood is 0; correct the bin's yields "
                    "or the starting values"
                )

    def __repr__(self) -> str:
        return f"histfactory.{type(self).__name__}({self.binned.describe()})"


@functools.lru_cache(maxsize=4)
def packed_by_sample(binned: BinnedModel) -> Packed:
    return pack(binned, by_sample=True)


def _as_floats(given: Any) -> Tensor:
    """Anything like an array. It becomes NumPy's, unless JAX is tracing it."""
    return frontend_for().as_float(given) if is_traced(given) else np.array(given, float)
