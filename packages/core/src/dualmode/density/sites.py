"""How a kernel's results become a probabilistic model's named sites, for both plugins."""

import functools
from collections.abc import Callable

from dualmode.arrays import PyTree


def is_kernel(op: Callable[..., object]) -> bool:
    """Whether it is an op of dualmode's own, perhaps with some arguments filled in."""
    return hasattr(_without_partials(op), "has_aux")


def split_aux(op: Callable[..., object], result: PyTree) -> tuple[PyTree, PyTree]:
    """An op's result as its value and its aux, which is None unless the kernel declares `has_aux`."""
    has_aux = getattr(_without_partials(op), "has_aux", False)
    return result if has_aux else (result, None)


def _without_partials(op: Callable[..., object]) -> Callable[..., object]:
    while isinstance(op, functools.partial):
        op = op.func
    return op


def named_leaves(name: str, tree: PyTree) -> dict[str, PyTree]:
    """A tree's arrays by site: `name` for a single one, `name_key` and `name_0` for a dict's or tuple's.

    >>> named_leaves("fit", {"ends": (0.0, 2.0), "mean": 1.0})
    {'fit_ends_0': 0.0, 'fit_ends_1': 2.0, 'fit_mean': 1.0}
    """
    import jax  # here, so that a problem that is a kernel doesn't start it

    sites = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        keys = [jax.tree_util.keystr((key,), simple=True) for key in path]
        sites["_".join([name, *keys])] = leaf
    return sites


def named_aux(name: str, aux: PyTree) -> dict[str, PyTree]:
    """The aux outputs of the site `name`, by the names of their own sites: `name_aux`, or `name_aux_key`."""
    return named_leaves(f"{name}_aux", aux)
