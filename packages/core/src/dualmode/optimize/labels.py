"""Names for the entries of a whole model's vector, and its Hessian's rows, the same in every framework."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dualmode.arrays import Shape
from dualmode.errors import InputError


def require_point(point: Mapping[str, object], names: Sequence[str]) -> None:
    """Raises an `InputError` unless `point` has a value for each of `names`."""
    if missing := [name for name in names if name not in point]:
        raise InputError(f"the point has no value for {', '.join(missing)}; it needs {', '.join(names)}")


def labelled_hessian(
    matrix: ArrayLike, shapes: Mapping[str, Shape], labels: Mapping[str, Sequence[str]]
) -> xr.DataArray:
    """Wraps an (n, n) Hessian over the flattened variables of `shapes` in a labelled array.

    Its axes are "row" and "column", and their labels are those of `entry_names`.
    """
    rows = entry_names(shapes, labels)
    return xr.DataArray(np.asarray(matrix), {"row": rows, "column": rows}, ("row", "column"), name="hessian")


def entry_names(shapes: Mapping[str, Shape], labels: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns a distinct name for each entry of some variables, flattened in the order of `shapes`.

    The names are `name`, `name[0]` or `name[0, 1]`. A vector in `labels` uses its labels instead, unless any
    names would then clash.

    >>> entry_names({"mu": (), "x": (2,), "theta": (2,)}, {"theta": ["jes", "jer"]})
    ['mu', 'x[0]', 'x[1]', 'jes', 'jer']
    """
    indexed: list[str] = []
    preferred: list[str] = []
    for name, shape in shapes.items():
        elements = _element_names(name, shape)
        own = labels.get(name, ())
        indexed += elements
        preferred += own if shape == (len(own),) else elements
    for names in (preferred, indexed):
        if len(set(names)) == len(names):
            return names
    return [f"{name} #{place}" for place, name in enumerate(indexed)]


def _element_names(name: str, shape: Shape) -> list[str]:
    if not shape:
        return [name]
    return [f"{name}[{', '.join(map(str, index))}]" for index in np.ndindex(shape)]
