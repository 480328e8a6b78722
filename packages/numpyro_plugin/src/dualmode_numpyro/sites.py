"""Any kernel as a site of a NumPyro model."""

from collections.abc import Callable
from typing import Any

import jax
import numpyro

from dualmode.plugin import named_aux, named_leaves, split_aux


def factor(name: str, op: Callable[..., Any], /, *args: Any, **options: Any) -> None:
    """Adds `op(*args, **options)` to the model's log density, as `numpyro.factor` does.

    Aux outputs are recorded as `name_aux`, or `name_aux_key` for the entries of a dict.
    """
    numpyro.factor(name, _recording_aux(name, op, op(*args, **options)))


def deterministic(name: str, op: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Returns `op(*args, **options)` and records it, as `numpyro.deterministic` does.

    Several outputs are recorded as `name_0` or `name_key`, and aux outputs as in `factor`.
    """
    value = _recording_aux(name, op, op(*args, **options))
    leaves = [numpyro.deterministic(site, leaf) for site, leaf in named_leaves(name, value).items()]
    return jax.tree.unflatten(jax.tree.structure(value), leaves)


def _recording_aux(name: str, op: Callable[..., Any], result: Any) -> Any:
    value, aux = split_aux(op, result)
    for site, leaf in named_aux(name, aux).items():
        numpyro.deterministic(site, leaf)
    return value
