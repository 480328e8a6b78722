"""A workspace in a PyMC model: its parameters' priors, and its counts."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import Transform
from pymc.pytensorf import convert_observed_data
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from dualmode.plugin import (
    Events,
    Indices,
    InputError,
    Model,
    Prior,
    SoftBounds,
    default_prior,
    partition,
    replacement_attributes,
)
from dualmode_pymc.bin_terms import BinTerms
from dualmode_pymc.family import Family, FamilyDistribution, is_imputed
from dualmode_pymc.graphs import Shape, TensorLike
from dualmode_pymc.sites import as_float_tensor, as_tensor


def priors(
    model: Model, overrides: Mapping[str, TensorLike] | None = None, *, name: str = "pars"
) -> TensorVariable:
    """Adds the workspace's parameters to the current PyMC model, and returns them as one vector, `name`.

    By default each has its constraint term and is otherwise flat within its bounds. Those share the
    one variable `name_free`, because a variable per parameter would cost more than the likelihood.

    `overrides` maps the name of a parameter, or of a per-bin modifier, to an unnamed distribution, to a
    variable of the model, or to a value. Each replaces the parameter's bounds and constraint term.

    >>> from dualmode import histfactory
    >>> workspace = histfactory.load(histfactory.example())
    >>> with pm.Model() as model:
    ...     pars = priors(workspace, {"mu": pm.HalfNormal.dist(2.0)})
    ...     counts = HistFactory("counts", workspace, pars, observed=workspace.counts)
    >>> [rv.name for rv in model.free_RVs]
    ['pars_free', 'mu']
    """
    overrides = overrides or {}
    parts = partition(model, overrides)
    names = np.array(model.par_names)
    prefix = "" if name == "pars" else f"{name}_"
    dim = f"{prefix}parameter"
    pieces = []
    if len(parts.default):
        family = _prior_family(default_prior(model, parts.default))
        free_dim = _dim(f"free_{dim}", names[parts.default])
        pieces.append(FamilyDistribution(f"{name}_free", family, dims=free_dim))
    for site, indices in parts.overridden.items():
        pieces.append(_override(prefix + site, overrides[site], indices))
    pieces.append(pt.as_tensor_variable(model.init[parts.fixed]))
    pars = pt.concatenate([piece.astype(pytensor.config.floatX) for piece in pieces])[parts.order]
    return pm.Deterministic(name, pt.specify_shape(pars, len(names)), dims=_dim(dim, names))


def _dim(name: str, labels: Sequence[str] | np.ndarray) -> str:
    """A dimension with these labels, numbered if the model has other ones under that name."""
    pymc_model = pm.modelcontext(None)
    labels = tuple(map(str, labels))
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    dim = next(each for each in candidates if pymc_model.coords.get(each, labels) == labels)
    if dim not in pymc_model.coords:
        pymc_model.add_coord(dim, labels)
    return dim


def _override(name: str, given: TensorLike, indices: Indices) -> TensorVariable:
    """An override's value, with an entry per parameter. An unnamed distribution joins the PyMC model."""
    pymc_model = pm.modelcontext(None)
    value = as_float_tensor(given)
    if value.ndim > 1 or value.type.shape[:1] not in ((), (None,), (1,), (indices.size,)):
        raise InputError(f"{name!r} needs a prior of shape {indices.shape}, not {value.type.shape}")
    is_random = value.owner and isinstance(value.owner.op, RandomVariable | SymbolicRandomVariable)
    if is_random and value not in pymc_model.basic_RVs:
        resized = change_dist_size(value, indices.shape) if not value.owner.op.ndim_supp else value
        value = pymc_model.register_rv(resized, name)
    return pt.broadcast_to(value, (indices.size,))


class BoxTransform(Transform):
    """`dualmode.plugin.SoftBounds`, the same map as in the other frameworks."""

    name = "box"
    ndim_supp = 1

    def __init__(self, bounds: SoftBounds) -> None:
        self.bounds = bounds

    def forward(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        return self.bounds.unconstrain(value, pt).astype(value.dtype)

    def backward(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        constrained, _log_slopes = self.bounds.constrain(value, pt)
        return constrained.astype(value.dtype)

    def log_jac_det(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        _constrained, log_slopes = self.bounds.constrain(value, pt)
        return log_slopes.sum(-1)


def _prior_family(prior: Prior) -> Family:
    return Family(
        "DefaultPrior",
        Events(value=(str(len(prior.centre)),), params=()),
        logp=functools.partial(_prior_logp, prior),
        random=functools.partial(_draw_prior, prior),
        start=prior.bounds.at_origin,
        transform=BoxTransform(prior.bounds),
    )


def _prior_logp(prior: Prior, value: TensorVariable) -> TensorVariable:
    inside = ((value >= prior.bounds.lower) & (value <= prior.bounds.upper)).all(-1)
    return pt.switch(inside, prior.log_density(value, pt), -np.inf)


def _draw_prior(prior: Prior, *, rng: np.random.Generator, size: Shape) -> np.ndarray:
    return prior.quantile(rng.random((*size, len(prior.centre))))


class HistFactory(FamilyDistribution):
    """The counts in all of a workspace's bins, given its parameters.

    All bins together are one event, so `dist` has one log density for them, and a mixture picks one
    component for them all. A model's own variable keeps the bins' terms apart, for the pointwise
    log-likelihood. Missing counts are imputed as `pm.Poisson`'s are.

    Counts are floats, because published ones can be fractional, and `pm.Poisson` would round them without
    a word. The constraint terms are not part of it: `priors` carries them.

    >>> from dualmode import histfactory
    >>> workspace = histfactory.load(histfactory.example())
    >>> with pm.Model() as model:
    ...     counts = HistFactory("counts", workspace, priors(workspace), observed=workspace.counts)
    >>> len(model.coords["bin"])
    36
    """

    rv_op = staticmethod(FamilyDistribution.rv_op)  # PyMC's metaclass doesn't let it be inherited

    def __new__(cls, name: str, model: Model, pars: TensorLike, **options: Any) -> TensorVariable:
        observed: TensorLike = options.get("observed")
        shape = observed.type.shape if isinstance(observed, TensorVariable) else np.shape(observed)
        if observed is not None and shape[-1:] not in ((model.n_bins,), (None,)):
            raise InputError(f"observed has shape {shape}; it needs {model.n_bins} bins, as model.counts has")
        model, pars = _flattened(model, pars)
        unshaped = not {"dims", "shape", "size"} & options.keys()
        if unshaped and np.ndim(pars) == 1 and len(shape) <= 1:
            options["dims"] = _dim("bin", model.bin_names)
        if observed is not None and _needs_imputing(model, observed):
            return pm.Poisson(name, model.expected_yields(pars), **options)
        family = replace(_counts_family(model, pars), terms=functools.partial(_bin_terms, model))
        variable = FamilyDistribution(name, family, pars, **options)
        variable.tag.workspace = model.binned
        return variable

    @classmethod
    def dist(cls, model: Model, pars: TensorLike, **options: object) -> TensorVariable:  # type: ignore[override]
        """The counts as a variable with no name, of the shape (..., n_bins) for `pars` of (..., n_pars)."""
        model, pars = _flattened(model, pars)
        return super().dist(_counts_family(model, pars), pars, **options)


def workspace_attributes(model: pm.Model) -> dict[str, str]:
    """What a posterior records of the model's workspaces."""
    tags = (variable.tag for variable in model.observed_RVs)
    return replacement_attributes([tag.workspace for tag in tags if hasattr(tag, "workspace")])


def _flattened(model: Model, pars: TensorLike) -> tuple[Model, TensorVariable]:
    """`Model.flattened`, for parameters that may not be a variable yet."""
    return model.flattened(as_float_tensor(pars))


def _needs_imputing(model: Model, observed: TensorLike) -> bool:
    """Whether some counts are missing. Only integers can be imputed, so the others must then be whole."""
    # As PyMC does it: the first pass makes a list an array, and the second masks that array's NaNs.
    counts = convert_observed_data(convert_observed_data(observed))
    if not isinstance(counts, np.ma.MaskedArray):
        return False
    given = counts.filled(0)
    fractional = np.argwhere(given != np.round(given))
    if len(fractional):
        place = tuple(fractional[0])
        raise InputError(
            f"observed has missing counts, which are imputed as integers, and the fractional count "
            f"{given[place]:g} in bin {model.bin_names[place[-1]]}; round it, or give every count"
        )
    return True


def _counts_family(model: Model, pars: TensorVariable) -> Family:
    model.expected_yields(pars)  # refuses a wrong shape here, rather than at compile time
    return Family(
        "HistFactory",
        Events(value=(str(model.n_bins),), params=(("p",),)),
        logp=functools.partial(_counts_logp, model),
        random=functools.partial(_draw_counts, model),
        start=functools.partial(_counts_start, model),
        mean=model.expected_yields,
    )


def _as_counts(model: Model, counts: TensorVariable) -> TensorVariable:
    if is_imputed(counts):
        # As real numbers, the counts' density doesn't integrate to 1, which would bias the rates.
        raise InputError(
            "missing counts can't be imputed where HistFactory.dist is part of another distribution, because "
            "PyMC would sample them as real numbers. Give every count, or observe a HistFactory directly."
        )
    counts = as_float_tensor(counts)
    return pt.specify_shape(counts, [None] * (counts.ndim - 1) + [model.n_bins])


def _counts_logp(model: Model, counts: TensorVariable, pars: TensorVariable) -> TensorVariable:
    return model.main_logpdf(pars, _as_counts(model, counts))


def _bin_terms(model: Model, counts: TensorVariable, pars: TensorVariable) -> TensorVariable:
    return BinTerms(model)(pars, as_tensor(model.table), _as_counts(model, counts))


def _draw_counts(model: Model, pars: np.ndarray, *, rng: np.random.Generator, size: Shape) -> np.ndarray:
    """Poisson draws of the expected yields. A negative one has no draw, and gives NaN."""
    rates = np.broadcast_to(model.numpy_yields(pars), (*size, model.n_bins))
    return np.where(rates >= 0, rng.poisson(np.where(rates >= 0, rates, 0)), np.nan)


def _counts_start(model: Model, rv: TensorVariable, pars: TensorVariable) -> TensorVariable:
    return model.expected_yields(pars)
