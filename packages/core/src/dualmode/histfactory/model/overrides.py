"""Specs derived from a workspace's own: with priors and fixed values by name, or with spare parameters."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from dualmode.density.priors import parse_distribution
from dualmode.errors import InputError
from dualmode.histfactory.formats.files import naming
from dualmode.histfactory.formats.pyhf_json.checks import LARGEST
from dualmode.histfactory.formats.pyhf_json.parameters import Constraint, Parameters
from dualmode.histfactory.model.binned import Spec


def find_each(parameters: Parameters, names: Iterable[str]) -> dict[str, list[int]]:
    """The indices of each name, which must not overlap."""
    found, owner = {name: parameters.find(name) for name in names}, dict[int, str]()
    for name, indices in found.items():
        for index in indices:
            if owner.setdefault(index, name) != name:
                raise InputError(
                    f"{owner[index]!r} and {name!r} both set the prior of one parameter; drop one"
                )
    return found


def with_priors(spec: Spec, priors: Mapping[str, str | float]) -> Spec:
    """A distribution replaces a parameter's bounds and constraint, and frees it. A number fixes it."""
    parameters, added = spec.parameters, []
    init, bounds, fixed = parameters.init.copy(), parameters.bounds.copy(), parameters.fixed.copy()
    given = {**dict(spec.overrides), **priors}
    if repeated := dict(spec.overrides).keys() & priors.keys():
        raise InputError(f"{min(repeated)!r} has a prior already; start again from the model as loaded")
    for name, indices in find_each(parameters, given).items():
        if name not in priors:
            continue
        if isinstance(prior := priors[name], str):
            with naming(f"the prior of {name!r}"):
                distribution = parse_distribution(prior)
            added.append((tuple(indices), distribution))
            bounds[indices], fixed[indices] = (distribution.lower, distribution.upper), False
            own = init[indices]  # the workspace's start has positive rates, so keep it if it is plausible
            plausible = np.abs(own - distribution.start) < 4 * distribution.width
            inside = (distribution.lower < own) & (own < distribution.upper)
            init[indices] = np.where(plausible & inside, own, distribution.start)
        elif abs(prior) < LARGEST:
            init[indices], fixed[indices] = prior, True
        else:
            raise InputError(f"{name!r} can't be fixed at {prior}; give a finite number")
    replaced = {index for indices, _ in added for index in indices}
    kept = tuple(c for c in parameters.constraints if c.index not in replaced)
    return replace(
        spec,
        parameters=replace(parameters, init=init, bounds=bounds, fixed=fixed, constraints=kept),
        priors=(*spec.priors, *added),
        overrides=tuple(
            (name, prior if isinstance(prior, str) else float(prior)) for name, prior in given.items()
        ),
    )


def with_spares(spec: Spec, total: int, constrained: int, free: int) -> Spec:
    """With `total` more parameters that touch no rate. The first have a unit normal term, and of those the
    first are free."""
    old = spec.parameters
    names = tuple(f"(spare)[{i}]" for i in range(total))
    terms = (
        Constraint(names[i], len(old.names) + i, "normal", 0.0, 1.0, 0.0, 1.0) for i in range(constrained)
    )
    parameters = replace(
        old,
        names=old.names + names,
        init=np.append(old.init, np.zeros(total)),
        bounds=np.concatenate([old.bounds, np.tile([-math.inf, math.inf], (total, 1))]),
        fixed=np.append(old.fixed, np.arange(total) >= free),
        constraints=(*old.constraints, *terms),
    )
    return replace(
        spec, parameters=parameters, overrides=(*spec.overrides, ("(spare)", f"{total, constrained, free}"))
    )
