"""Names for the rows of a whole model's Hessian, the same in every framework."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from dualmode.errors import InputError


def require_point(point: Mapping[str, Any], names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in point]:
        raise InputError(f"the point has no value for {', '.join(missing)}; it needs {', '.join(names)}")


def labelled_hessian(
    matrix: Any, shapes: Mapping[str, tuple[int, ...]], labels: Mapping[str, Sequence[str]]
) -> xr.DataArray:
    """Rows are `name`, `name[0]` or `name[0, 1]`. A vector in `labels` uses those, unless they clash."""
    indexed = {
        name: [f"{name}[{', '.join(map(str, at))}]" if at else name for at in np.ndindex(shape)]
        for name, shape in shapes.items()
    }
    rows = [
        row
        for name, own in indexed.items()
        for row in (labels.get(name, own) if len(shapes[name]) == 1 else own)
    ]
    if len(set(rows)) < len(rows):
        rows = [row for own in indexed.values() for row in own]
    return xr.DataArray(np.asarray(matrix), {"row": rows, "column": rows}, ("row", "column"), name="hessian")
