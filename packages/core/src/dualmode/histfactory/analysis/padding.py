"""Pads models to one shape, so that a whole patchset shares one compilation."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from dualmode.histfactory.kernel.packing import pack
from dualmode.histfactory.kernel.table import Sizes, groups
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.model.overrides import with_spares

AnyModel = TypeVar("AnyModel", bound=Likelihood)


class Shape(NamedTuple):
    """All that a sampler's compiled code depends on."""

    sizes: Sizes
    free: int


def shape_of(model: Likelihood) -> Shape:
    return Shape(model.sizes, int((~model.held).sum()))


def common_shapes(shapes: Iterable[Shape]) -> dict[int, Shape]:
    """For each number of bins, a shape that all those with it can be padded to."""
    by_bins: dict[int, list[Shape]] = {}
    for shape in shapes:
        by_bins.setdefault(shape.sizes.bins, []).append(shape)
    return {bins: _envelope(alike) for bins, alike in by_bins.items()}


def _envelope(shapes: list[Shape]) -> Shape:
    free = max(shape.free for shape in shapes)
    data = max(sizes.data + free - own for sizes, own in shapes)  # each free spare brings a datum
    largest = Sizes(*map(max, zip(*(sizes for sizes, _ in shapes), strict=True)))
    return Shape(
        largest._replace(
            data=data,
            pars=max(sizes.pars + data - sizes.data for sizes, _ in shapes),  # and each datum a parameter
            normals=max(sizes.normals + groups(data - sizes.data) for sizes, _ in shapes),
        ),
        free,
    )


def padded(model: AnyModel, shape: Shape) -> AnyModel:
    """The spare parameters come last, and are independent of the others, whose posterior is unchanged."""
    sizes, free = shape_of(model)
    binned = with_spares(
        model.binned, shape.sizes.pars - sizes.pars, shape.sizes.data - sizes.data, shape.free - free
    )
    return type(model)(binned, *pack(binned, room=shape.sizes), binned.data)
