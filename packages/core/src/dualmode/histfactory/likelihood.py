"""The part of a model that needs no JAX: its parameters, its data, its variations and NumPy evaluation."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Floats, Mask, Namespace, Tensor
from dualmode.contract import Kernel, Rule, Term, evaluate, frontend_for, is_traced
from dualmode.density.densities import Density
from dualmode.density.kernels import KernelFormula
from dualmode.density.problem import ByName
from dualmode.errors import InputError
from dualmode.histfactory import replacement
from dualmode.histfactory.kernel.kernels import density_kernel, yields_kernel
from dualmode.histfactory.kernel.packing import Packed, pack
from dualmode.histfactory.kernel.table import Sizes
from dualmode.histfactory.model import combination, masking, overrides
from dualmode.histfactory.model.binned import BinnedModel
from dualmode.histfactory.model.parameters import Constraint
from dualmode.histfactory.problem import WorkspaceProblem

Rates = TypeVar("Rates", bound=Tensor)
AnyModel = TypeVar("AnyModel", bound="Likelihood")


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
    is_asimov: bool = False
    """Whether the data came from `asimov`, so that a figure can say so."""

    @classmethod
    def of(cls, binned: BinnedModel) -> Self:
        """Packs a neutral model for the kernels, with its own observations as the data."""
        return cls(binned, *pack(binned), binned.data)

    # Variations

    def with_data(self, data: ArrayLike) -> Self:
        """Returns the same model with other observed data, (n_bins + n_constraints,).

        They are the counts, and then the auxiliary data.
        """
        array = _as_floats(data)
        if array.shape != (self.sizes.data,):
            raise self._wrong_data(array)
        return replace(self, data=array, is_asimov=False)

    def with_yields(self, yields: Mapping[str, replacement.Yields]) -> Self:
        """Returns the same model with other nominal yields for some samples, differentiable in those.

        Each array has one entry per bin of the channels that have the sample, or one per bin of the model;
        leading axes are a batch. `{sample: {channel: yields}}` replaces some channels only. A sample's
        histosys shifts scale with it bin by bin, and constraint widths stay as they are.
        """
        merged = dict(zip(self.binned.replaced, self.yields, strict=True))
        for place, values in replacement.by_place(self.binned, yields).items():
            merged.pop(place, None)  # where two overlap, the later one counts
            merged[place] = values
        binned, packed = replacement.repacked(self.binned, tuple(merged))
        return type(self)(binned, *packed, self.data, tuple(merged.values()), self.is_asimov)

    def with_priors(self, priors: Mapping[str, str | float]) -> Self:
        """Returns the same model with priors such as `"HalfNormal(2)"`, or fixed values, by parameter name.

        A prior replaces the parameter's bounds and constraint term, and `logpdf` then includes it.

        >>> from dualmode import histfactory
        >>> model = histfactory.load(histfactory.example()).with_priors({"mu": 0.0})
        >>> bool(model.fixed[model.poi_index])
        True
        """
        if not priors:
            return self
        binned = overrides.with_priors(self.binned, priors)
        remaining = {term.index for term in binned.parameters.constraints}
        kept = np.array([True] * self.n_bins + [term.index in remaining for term in self.constraints])
        data = None if self.data is None else self.data[kept]
        return type(self)(binned, *pack(binned), data, self.yields, self.is_asimov)

    def with_bounds(self, bounds: ByName) -> Self:
        """Returns the same model with other bounds. Each start moves inside them.

        >>> from dualmode import histfactory
        >>> model = histfactory.load(histfactory.example()).with_bounds({"mu": (-10, 10)})
        >>> model.bounds[model.poi_index].tolist()
        [-10.0, 10.0]
        """
        limits = self._problem_without_data().with_bounds(bounds)
        return replace(self, binned=overrides.with_bounds(self.binned, limits))

    def without(self, channels: str | Iterable[str]) -> Self:
        """Returns the same model without some channels, given by name or by a pattern such as `"SR*"`.

        Every parameter stays, so a fit of the rest can predict the masked channels of the whole model.

        >>> from dualmode import histfactory
        >>> list(histfactory.load(histfactory.example()).without("SR*").channel_slices)
        ['CR_fakes', 'CR_top', 'CR_w']
        """
        if self.yields:
            raise InputError("mask the channels first, and then replace yields in those that are left")
        binned, is_kept = masking.without(self.binned, channels)
        kept = np.append(is_kept, np.ones(len(self.constraints), bool))
        data = None if self.data is None else self.data[..., kept]
        return type(self)(binned, *pack(binned), data, is_asimov=self.is_asimov)

    def asimov(self, pars: ByName | None = None) -> Self:
        """Returns the same model with the data that it expects, so that no result depends on the observed.

        They are those at `nominal`, or at `pars`: a whole array, or a dict such as `{"mu": 0.0}`.
        """
        point = self._problem_without_data().with_init(pars, "pars", self.nominal)
        data = self.numpy_expected_data(point)
        if data.ndim == 1 and not (is_possible := data[: self.n_bins] >= 0).all():
            place = int(is_possible.argmin())
            raise InputError(
                f"{self.bin_names[place]} expects {data[place]:g} events, so there are no Asimov data; give "
                "other values of the parameters"
            )
        return replace(self.with_data(data), is_asimov=True)

    def as_problem(self, data: ArrayLike | None = None) -> WorkspaceProblem:
        """Returns the `Problem` that fits and samplers work on, by default with the observed data.

        `data` is (..., n_bins + n_constraints). Its leading axes are a batch, which only a fit takes.
        """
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

    def _problem_without_data(self) -> WorkspaceProblem:
        """A problem that is only good for checking starts and bounds, and so needs no observations."""
        return self.as_problem(np.zeros(self.sizes.data))

    def _wrong_data(self, data: Tensor) -> InputError:
        return InputError(
            f"data has shape {data.shape}, and this model needs {self.n_bins} counts followed by "
            f"{len(self.constraints)} auxiliary data"
        )

    # Parameters

    @property
    def par_names(self) -> list[str]:
        """The name of each parameter, in the order of `pars`."""
        return list(self.binned.parameters.names)

    @property
    def init(self) -> Floats:
        """The parameters' starting values, (n_pars,)."""
        return self.binned.parameters.init.copy()

    @property
    def nominal(self) -> Floats:
        """The values before any fit: `init`, with each free parameter that has a constraint at its centre."""
        nominal, held = self.init, self.held
        for term in self.constraints:
            if not held[term.index]:
                nominal[term.index] = term.centre
        return nominal

    @property
    def bounds(self) -> Floats:
        """Each parameter's lower and upper bound, (n_pars, 2)."""
        return self.binned.parameters.bounds.copy()

    @property
    def fixed(self) -> Mask:
        """Whether the model fixes each parameter at its `init`, (n_pars,)."""
        return self.binned.parameters.fixed.copy()

    @property
    def held(self) -> Mask:
        """Whether each parameter is fixed, or has no room between its bounds, (n_pars,)."""
        lower, upper = self.bounds.T
        return self.fixed | (lower == upper)

    @property
    def widths(self) -> Floats:
        """About how far each parameter can move, (n_pars,): its constraint's width, if it has one."""
        widths = np.maximum(1, np.abs(self.init)) / 4
        for term in self.constraints:
            widths[term.index] = term.width
        for parameters, prior in self.binned.priors:
            widths[list(parameters)] = np.minimum(widths[list(parameters)], prior.width)
        return widths

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """The term of each constrained parameter, in the order of the auxiliary data."""
        return self.binned.parameters.constraints

    @property
    def poi_index(self) -> int | None:
        """The POI's index; None if the measurement's is no parameter, as in background-only workspaces."""
        return self.binned.poi_index

    def free_poi(self) -> int:
        """Returns `poi_index`, or raises an `InputError` if there is no free POI to set a limit on."""
        if self.poi_index is None and self.binned.source.declared_poi is None:
            raise InputError(
                "this needs a POI, and the file names none; name one with --poi (poi= in Python)"
            )
        if self.poi_index is None:
            raise InputError(
                f"this needs a POI, and the measurement's, {self.binned.source.declared_poi!r}, is not "
                "one parameter here; apply a signal patch, or name one with --poi (poi= in Python)"
            )
        if self.held[self.poi_index]:
            raise InputError(
                f"the POI {self.par_names[self.poi_index]!r} is fixed, so there is nothing to test; free it, "
                "or name another with --poi (poi= in Python)"
            )
        return self.poi_index

    # Bins and data

    @property
    def n_bins(self) -> int:
        """The number of bins in all channels together."""
        return self.binned.n_bins

    @property
    def channel_slices(self) -> dict[str, slice]:
        """Where each channel lies among the bins."""
        return dict(self.binned.channel_slices)

    @property
    def bin_names(self) -> list[str]:
        """The name of each bin, such as `"SR[0]"`."""
        return list(self.binned.bin_names)

    @property
    def counts(self) -> Floats:
        """The observed counts as floats, (n_bins,)."""
        return self.observed()[..., : self.n_bins]

    def observed(self) -> Tensor:
        """Returns `data`, or raises an `InputError` if there are none."""
        if self.data is None:
            raise InputError("a pyhf.Model has no observations; pass the data, or use model.with_data(data)")
        return self.data

    # Kernels

    @property
    def yields_kernel(self) -> Kernel:
        """The kernel that gives each bin's rate. Its primals are `inputs(pars)` and `table`."""
        return yields_kernel(self.sizes)

    def density_kernel(self, *, constrained: bool = True) -> Kernel:
        """Returns the log-likelihood's kernel, whose primals are `inputs(pars)`, `table` and the data.

        Unless `constrained`, it has the bins' terms alone, and its data are the counts.
        """
        return density_kernel(self.sizes, constrained=constrained)

    @property
    def formula(self) -> KernelFormula:
        """`logpdf`, as a function of `inputs(pars)`, `table`, the data and `prior_indices`."""
        return KernelFormula(
            self.density_kernel(), priors=tuple(each.distribution for each in self.binned.priors)
        )

    @property
    def prior_indices(self) -> list[Tensor]:
        """For each prior from `with_priors`, the indices of its parameters."""
        return [np.array(each.parameters, np.int32) for each in self.binned.priors]

    def inputs(self, pars: ArrayLike | Tensor) -> Tensor:
        """Returns what the kernels take: the parameters and then any replaced yields, in JAX or PyTensor."""
        frontend = frontend_for(pars, *self.yields)
        parts = [frontend.as_float(part) for part in (pars, *self.yields)]
        return self._joined(frontend.ready_to_join(parts) if self.yields else parts, frontend.xp)

    def flattened(self, pars: Tensor) -> tuple[Self, Tensor]:
        """Returns a model that takes `inputs(pars)` for its parameters, and those inputs.

        This is for a framework that must see every variable, replaced yields included.
        """
        flat = replace(self, yields=()) if self.yields else self
        return flat, self.inputs(pars)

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
        """Returns `expected_yields` in float64 NumPy, without starting JAX; by default at `init`."""
        return self._numpy_rates(pars, Packed(self.sizes, np.asarray(self.table)))

    def numpy_yields_by_sample(self, pars: ArrayLike | None = None) -> dict[str, Floats]:
        """Returns `expected_yields_by_sample` in float64 NumPy; by default at `init`."""
        return self._by_sample(self._numpy_rates(pars, packed_by_sample(self.binned)))

    def numpy_expected_data(self, pars: ArrayLike) -> Floats:
        """Returns `expected_data` in float64 NumPy, (..., n_bins + n_constraints)."""
        return np.asarray(
            replacement.joined([self.numpy_yields(pars), self.auxiliary(np.asarray(pars, float))], np)
        )

    def numpy_slopes(self, pars: Floats, directions: Floats, *, by_sample: bool = False) -> Floats:
        """Returns how fast the rates change at `pars` along each of `directions`, (k, n_pars).

        The result is (k, n_bins). With `by_sample`, each row has one sample's bins after another's.
        """
        sizes, table = packed_by_sample(self.binned) if by_sample else (self.sizes, np.asarray(self.table))
        inputs = self._numpy_inputs(pars)
        moves = np.pad(directions, [(0, 0), (0, len(inputs) - len(pars))])
        term = Term(yields_kernel(sizes), Rule.jvp, (0,), (inputs[None], table[None]), tangents={0: moves})
        [slopes] = evaluate(term, batch_rank=1)
        return slopes

    def _numpy_inputs(self, pars: ArrayLike) -> Floats:
        parts = [np.asarray(part, float) for part in (pars, *self.yields)]
        return np.asarray(self._joined(parts, np))

    def _numpy_rates(self, pars: ArrayLike | None, packed: Packed) -> Floats:
        inputs = self._numpy_inputs(self.init if pars is None else pars)
        batch_rank = inputs.ndim - 1
        table = packed.table.reshape((1,) * batch_rank + (-1,))
        [rates] = evaluate(Term(yields_kernel(packed.sizes), Rule.value, (0,), (inputs, table)), batch_rank)
        return rates

    def _by_sample(self, rates: Rates) -> dict[str, Rates]:
        """From the rates of a table that was packed by sample."""
        starts = range(0, len(self.binned.sample_names) * self.n_bins, self.n_bins)
        pairs = zip(self.binned.sample_names, starts, strict=True)
        return {name: rates[..., start : start + self.n_bins] for name, start in pairs}

    def auxiliary(self, pars: Tensor) -> Tensor:
        """Returns the auxiliary data that the constraints expect at `pars`, (..., n_constraints)."""
        indices = np.array([term.index for term in self.constraints], int)
        return pars[..., indices] * np.array([term.factor for term in self.constraints], pars.dtype)

    def check_rates(self, pars: ArrayLike | None = None) -> None:
        """Raises an error that names the channel and bin if the likelihood is 0 at a starting point."""
        require_unbatched(self)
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


def require_workspace(model: object, task: str) -> Likelihood:
    if not isinstance(model, Likelihood):
        raise TypeError(
            f"{task} takes a workspace model, not {type(model).__name__}; for a file, a dict or a pyhf "
            "object, pass dualmode.histfactory.load(it)"
        )
    return model


def require_unbatched(model: Likelihood) -> None:
    if any(values.ndim > 1 for values in model.yields):
        raise InputError("this takes one model, and the replaced yields are a batch; give one row at a time")


def normal_widths(model: Likelihood) -> Floats:
    """For each datum, its standard deviation if its term is normal, and 0 if it is a Poisson count."""
    of_constraints = [term.width if term.kind == "normal" else 0.0 for term in model.constraints]
    return np.array([0.0] * model.n_bins + of_constraints)


def combined(
    kind: type[AnyModel],
    models: Iterable[Likelihood] | Mapping[str, Likelihood],
    apart: str | Iterable[str],
    poi: str | None,
) -> AnyModel:
    """`histfactory.combine`, as a model of this kind."""
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise TypeError(f"combine takes a list or a dict of models, not one {type(models).__name__}")
    labelled = models.items() if isinstance(models, Mapping) else enumerate(models, 1)
    parts, is_asimov = {}, False
    for label, model in labelled:
        if require_workspace(model, "combine").yields or model.binned.priors:
            raise InputError(
                f"model {label} has priors or replaced yields; combine first, and then set those"
            )
        parts[str(label)] = combination.Part(model.binned, np.asarray(model.observed()))
        is_asimov |= model.is_asimov
    whole = kind.of(combination.combine(parts, isinstance(models, Mapping), apart, poi))
    return replace(whole, is_asimov=is_asimov)


@functools.lru_cache(maxsize=4)
def packed_by_sample(binned: BinnedModel) -> Packed:
    return pack(binned, by_sample=True)


def _as_floats(given: Any) -> Tensor:
    """Anything like an array. It becomes NumPy's, unless JAX is tracing it."""
    if is_traced(given):
        return frontend_for().as_float(given)
    try:
        return np.array(given, float)
    except (TypeError, ValueError):
        raise InputError(
            f"data must be an array of the counts and then the auxiliary data, not a {type(given).__name__}"
        ) from None
