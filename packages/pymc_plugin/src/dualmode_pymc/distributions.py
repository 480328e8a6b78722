"""Any kernel as a PyMC distribution."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import UniformRV

from dualmode.plugin import Events, bind_parameters, check_names, declared_signature, split_aux
from dualmode_pymc.events import over_events
from dualmode_pymc.family import Family, FamilyDistribution, is_imputed
from dualmode_pymc.graphs import Function, Graph, TensorLike
from dualmode_pymc.sites import as_float_tensor, as_op, as_tensor
from dualmode_pymc.supports import Support, read_support

_PYMC_KEYWORDS = frozenset(
    {"name", "dims", "shape", "size", "dtype", "observed", "total_size", "initval"}
    | {"transform", "default_transform", "rng", "return_next_rng"}
)


@dataclass(frozen=True)
class KernelDistribution:
    """A family of distributions whose log density is a kernel. `distribution` makes these.

    It is used as PyMC's own are: called with a name and the parameters, or through `dist` without a name.
    """

    op: Function
    support: Support
    signature: str | None
    random: Callable[..., np.ndarray] | None
    params: tuple[str, ...] | None = None
    logcdf: Function | None = None
    icdf: Function | None = None
    mean: Function | None = None

    def __call__(self, /, name: str, *args: TensorLike, **keywords: object) -> TensorVariable:
        """Adds a variable of this name to the current model. The keywords are parameters, or PyMC's own."""
        params, options = self._split(args, keywords)
        return FamilyDistribution(name, self._family(len(params)), *params, **options)

    def dist(self, /, *args: TensorLike, **keywords: object) -> TensorVariable:
        """A variable with no name, which belongs to no model."""
        params, options = self._split(args, keywords)
        return FamilyDistribution.dist(self._family(len(params)), *params, **options)

    def _split(
        self, args: Sequence[TensorLike], keywords: Mapping[str, object]
    ) -> tuple[list[TensorVariable], dict[str, object]]:
        """The parameters in order, and the options that are PyMC's."""
        options = {key: value for key, value in keywords.items() if key in _PYMC_KEYWORDS}
        named = {key: value for key, value in keywords.items() if key not in _PYMC_KEYWORDS}
        params = bind_parameters(self.params, args, named)
        # A bare Python integer means a real number, as in `pm.Normal("x", 0, 1)`.
        return [as_tensor(float(x) if type(x) is int else x) for x in params], options

    def _family(self, n_params: int) -> Family:
        events = Events.parse(self.signature, n_params)
        support = self.support

        def batched(rule: Graph, function: Function | None) -> Graph | None:
            return None if function is None else functools.partial(rule, function, events, support)

        mean = batched(_mean, self.mean)
        return Family(
            "Kernel",
            events,
            logp=functools.partial(_logp, self.op, events, support),
            random=self.random,
            start=functools.partial(_start, mean, support),
            transform=support.transform,
            dtype=support.dtype,
            logcdf=batched(_logcdf, self.logcdf),
            icdf=batched(_icdf, self.icdf),
            mean=mean,
            is_built_in=False,
        )


def _call(function: Function, *args: TensorVariable) -> TensorVariable:
    result, _ = split_aux(function, as_op(function)(*args))
    return as_tensor(result)


def _call_for_rank(name: str, function: Function, rank: int, *args: TensorVariable) -> TensorVariable:
    result = _call(function, *args)
    if result.ndim != rank:
        raise ValueError(f"{name} handles one event, so its result must have {rank} axes, not {result.ndim}")
    return result


def _logp(
    op: Function, events: Events, support: Support, value: TensorVariable, *params: TensorVariable
) -> TensorVariable:
    def density(*args: TensorVariable) -> TensorVariable:
        terms = _call(op, *args)
        return terms.sum() if terms.ndim else terms

    if not support.is_discrete:
        value = as_float_tensor(value)
    elif is_imputed(value):
        value = value.astype(support.dtype)
    cores = [events.value, *events.params]
    if not support.is_bounded:
        return over_events(density, [value, *params], cores)

    event_axes = tuple(range(-len(events.value), 0))
    inside = ((value >= support.lower) & (value <= support.upper)).all(event_axes)
    # Outside its support a kernel may raise, or give a NaN that would spoil a mixture's gradient.
    safe = pt.switch(pt.shape_padright(inside, len(event_axes)), value, support.inner_point(value))
    return pt.switch(inside, over_events(density, [safe, *params], cores), -np.inf)


def _logcdf(
    logcdf: Function, events: Events, support: Support, value: TensorVariable, *params: TensorVariable
) -> TensorVariable:
    """The log CDF of a batch. Censoring asks beyond the support, but `logcdf` sees scalars only within it."""
    single = functools.partial(_call_for_rank, "logcdf", logcdf, 0)
    cores = [events.value, *events.params]
    value = as_float_tensor(value)
    if events.value:
        return over_events(single, [value, *params], cores)

    below = value < support.lower if support.is_discrete else value <= support.lower
    above = value >= support.upper
    inner = support.inner_point(value) if support.is_bounded else pt.ones_like(value)
    safe = pt.switch(below | above, inner, value)
    if support.is_discrete:
        safe = pt.floor(safe).astype(support.dtype)
    within = over_events(single, [safe, *params], cores)
    return pt.switch(below, -np.inf, pt.switch(above, 0, within))


def _icdf(
    icdf: Function, events: Events, support: Support, q: TensorVariable, *params: TensorVariable
) -> TensorVariable:
    single = functools.partial(_call_for_rank, "icdf", icdf, len(events.value))
    cores = [events.value, *events.params]
    if q.owner and isinstance(q.owner.op, UniformRV) and support.is_discrete:
        # This is how pm.Truncated draws. With floats, it would take the variable for a continuous one.
        return over_events(single, [q, *params], cores).astype(support.dtype)
    q = as_float_tensor(q)
    is_probability = (q >= 0) & (q <= 1)
    quantile = over_events(single, [pt.switch(is_probability, q, 0.5), *params], cores)
    return pt.switch(is_probability, quantile, np.nan)


def _mean(mean: Function, events: Events, _: Support, *params: TensorVariable) -> TensorVariable:
    single = functools.partial(_call_for_rank, "mean", mean, len(events.value))
    return over_events(single, params, events.params)


def _start(
    mean: Graph | None, support: Support, rv: TensorVariable, *params: TensorVariable
) -> TensorVariable:
    """Where sampling starts: at the mean if there is a finite one, and else well inside the support."""
    inner = support.inner_point(rv)
    if mean is None:
        return inner
    centre = mean(*params).astype(pytensor.config.floatX)
    return pt.switch(pt.isinf(centre) | pt.isnan(centre), inner, centre)


def distribution(
    op: Function,
    *,
    support: str | tuple[float | None, float | None] | Transform = "real",
    signature: str | None = None,
    random: Callable[..., np.ndarray] | None = None,
    params: Sequence[str] | None = None,
    logcdf: Function | None = None,
    icdf: Function | None = None,
    mean: Function | None = None,
) -> KernelDistribution:
    """A family of distributions with the log density `op(value, *params)`, to use as PyMC's own are used.

    `op` handles one event; further leading axes are the batch, which is one native call. `signature`
    gives the event shapes, as `"(n),(n),()->()"` does for a vector with a vector and a scalar
    parameter; by default it is the kernel's own, or all are scalars.

    `support` is "real", "positive", "nonnegative", "unit_interval", "simplex", "nonnegative_integer", a tuple
    of two bounds, or a PyMC transform. `random(*params, rng, size)` makes draws, as for `pm.CustomDist`.
    `params` names the parameters, which can then be given as keywords.

    `logcdf(value, *params)`, `icdf(q, *params)` and `mean(*params)` are kernels or PyTensor functions of
    one event too. `pm.Censored` and `pm.Truncated` need `logcdf`, and sampling starts at `mean`.

    >>> import pymc as pm
    >>> Lifetime = distribution(
    ...     lambda x, rate: pt.log(rate) - rate * x,
    ...     support="positive",
    ...     params=["rate"],
    ...     logcdf=lambda x, rate: pt.log1mexp(-rate * x),
    ... )
    >>> censored = pm.Censored.dist(Lifetime.dist(rate=2.0), lower=None, upper=1.5)
    >>> round(float(pm.logp(censored, 1.5).eval()), 6)
    -3.0
    """
    optional = {"random": random, "logcdf": logcdf, "icdf": icdf, "mean": mean}
    for argument, function in optional.items():
        if function is not None and not callable(function):
            raise TypeError(f"{argument} must be a function that takes the parameters, not {function!r}")
    names = check_names(params, _PYMC_KEYWORDS)
    signature = signature or declared_signature(op)
    if names is not None:
        Events.parse(signature, len(names))  # refuses a signature that doesn't fit them
    return KernelDistribution(op, read_support(support), signature, random, names, logcdf, icdf, mean)
