"""Any kernel as a site of a NumPyro model."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpyro

from dualmode.plugin import named_aux, named_leaves, split_aux

PyTree: TypeAlias = Any
"""An array, or any nesting of dicts, lists and tuples of them."""


def factor(name: str, op: Callable[..., PyTree], /, *args: object, **options: object) -> None:
    """Adds `op(*args, **options)` to the model's log density, as `numpyro.factor` does.

    Aux outputs are recorded as `name_aux`, or `name_aux_key` for the entries of a dict.

    >>> def model():
    ...     x = numpyro.sample("x", numpyro.distributions.Normal())
    ...     factor("penalty", lambda x: -(x**4), x)
    >>> list(numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace())
    ['x', 'penalty']
    """
    numpyro.factor(name, _recording_aux(name, op, op(*args, **options)))


def deterministic(name: str, op: Callable[..., PyTree], /, *args: object, **options: object) -> PyTree:
    """Returns `op(*args, **options)` and records it, as `numpyro.deterministic` does.

    Several outputs are recorded as `name_0` or `name_key`, and aux outputs as in `factor`.

    >>> def model():
    ...     deterministic("range", lambda x: {"max": x.max(), "min": x.min()}, jax.numpy.arange(3.0))
    >>> list(numpyro.handlers.trace(model).get_trace())
    ['range_max', 'range_min']
    """
    value = _recording_aux(name, op, op(*args, **options))
    leaves = [numpyro.deterministic(site, leaf) for site, leaf in named_leaves(name, value).items()]
    return jax.tree.unflatten(jax.tree.structure(value), leaves)


def _recording_aux(name: str, op: Callable[..., PyTree], result: PyTree) -> PyTree:
    """The value alone, after its aux outputs have become deterministic sites."""
    value, aux = split_aux(op, result)
    for site, leaf in named_aux(name, aux).items():
        numpyro.deterministic(site, leaf)
    return value
