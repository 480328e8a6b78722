"""Models derived from a workspace's own: with priors, fixed values, other bounds or spare parameters."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from dualmode.arrays import Floats
from dualmode.density.priors import Distribution, parse_distribution
from dualmode.errors import InputError, errors_in
from dualmode.histfactory.model.binned import LARGEST, BinnedModel, PriorOn
from dualmode.histfactory.model.parameters import Constraint, Parameters


def find_each(parameters: Parameters, names: Iterable[str]) -> dict[str, list[int]]:
    """The indices of each name, which must not overlap."""
    found = {name: parameters.find(name) for name in names}
    owners: dict[int, str] = {}
    for name, indices in found.items():
        for index in indices:
            if owners.setdefault(index, name) != name:
                raise InputError(
                    f"{owners[index]!r} and {name!r} both set the prior of one parameter; drop one"
                )
    return found


def with_priors(model: BinnedModel, priors: Mapping[str, str | float]) -> BinnedModel:
    """A distribution replaces a parameter's bounds and constraint, and frees it. A number fixes it."""
    parameters, earlier = model.parameters, dict(model.overrides)
    if repeated := earlier.keys() & priors.keys():
        raise InputError(f"{min(repeated)!r} has a prior already; start again from the model as loaded")
    init, bounds, fixed = parameters.init.copy(), parameters.bounds.copy(), parameters.fixed.copy()
    places = find_each(parameters, [*earlier, *priors])
    added = []
    for name, prior in priors.items():
        indices = places[name]
        if isinstance(prior, str):
            with errors_in(f"the prior of {name!r}"):
                distribution = parse_distribution(prior)
            added.append(PriorOn(tuple(indices), distribution))
            init[indices] = _start_under(distribution, init[indices])
            bounds[indices] = distribution.lower, distribution.upper
            fixed[indices] = False
        elif abs(prior) < LARGEST:
            init[indices], fixed[indices] = prior, True
        else:
            raise InputError(f"{name!r} can't be fixed at {prior}; give a finite number")
    replaced = {index for each in added for index in each.parameters}
    kept = tuple(term for term in parameters.constraints if term.index not in replaced)
    given = ((name, prior if isinstance(prior, str) else float(prior)) for name, prior in priors.items())
    return replace(
        model,
        parameters=replace(parameters, init=init, bounds=bounds, fixed=fixed, constraints=kept),
        priors=(*model.priors, *added),
        overrides=(*model.overrides, *given),
    )


def with_bounds(model: BinnedModel, bounds: Floats) -> BinnedModel:
    old = model.parameters
    init = np.where(old.fixed, old.init, np.clip(old.init, *bounds.T))
    source = model.source.changed("bounds", bounds.tolist())
    return replace(model, parameters=replace(old, init=init, bounds=bounds), source=source)


def _start_under(prior: Distribution, own: Floats) -> Floats:
    """The workspace's own start has positive rates, so it stays if the prior finds it plausible."""
    is_plausible = (np.abs(own - prior.start) < 4 * prior.width) & (prior.lower < own) & (own < prior.upper)
    return np.where(is_plausible, own, prior.start)


def with_spares(model: BinnedModel, total: int, constrained: int, free: int) -> BinnedModel:
    """With `total` more parameters that touch no rate.

    The first `constrained` have a unit normal term, and of those the first `free` are not fixed.
    """
    old = model.parameters
    names = tuple(f"(spare)[{index}]" for index in range(total))
    terms = (
        Constraint(name, index, "normal", centre=0.0, width=1.0, auxdata=0.0, factor=1.0)
        for index, name in enumerate(names[:constrained], len(old.names))
    )
    parameters = replace(
        old,
        names=old.names + names,
        init=np.append(old.init, np.zeros(total)),
        bounds=np.concatenate([old.bounds, np.tile([-math.inf, math.inf], (total, 1))]),
        fixed=np.append(old.fixed, np.arange(total) >= free),
        constraints=(*old.constraints, *terms),
    )
    change = "(spare)", f"{total, constrained, free}"
    return replace(model, parameters=parameters, overrides=(*model.overrides, change))
