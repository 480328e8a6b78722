"""Pads models to one shape, so that a whole patchset shares one compilation."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from dualmode.histfactory.kernel.packing import pack
from dualmode.histfactory.kernel.table import Sizes, groups
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.model.overrides import with_spares

AnyModel = TypeVar("AnyModel", bound=Likelihood)


class ModelShape(NamedTuple):
    """All of a model that a sampler's compiled code depends on."""

    sizes: Sizes
    free: int
    """How many parameters are sampled."""


def shape_of(model: Likelihood) -> ModelShape:
    return ModelShape(model.sizes, int((~model.held).sum()))


def common_shapes(shapes: Iterable[ModelShape]) -> dict[int, ModelShape]:
    """For each number of bins, a shape that all those with it can be padded to."""
    by_bins: dict[int, list[ModelShape]] = {}
    for shape in shapes:
        by_bins.setdefault(shape.sizes.bins, []).append(shape)
    return {bins: _envelope(alike) for bins, alike in by_bins.items()}


def _envelope(shapes: list[ModelShape]) -> ModelShape:
    """The smallest shape with room for each of these, and for the spare parameters that it then needs."""
    all_sizes = [shape.sizes for shape in shapes]
    largest = Sizes(*(max(field) for field in zip(*all_sizes, strict=True)))
    free = max(shape.free for shape in shapes)
    # Each free spare brings a datum, and each spare datum a parameter with a normal constraint.
    data = max(shape.sizes.data + (free - shape.free) for shape in shapes)
    pars = max(sizes.pars + (data - sizes.data) for sizes in all_sizes)
    normals = max(sizes.normals + groups(data - sizes.data) for sizes in all_sizes)
    return ModelShape(largest._replace(data=data, pars=pars, normals=normals), free)


def padded(model: AnyModel, shape: ModelShape) -> AnyModel:
    """The model, grown to `shape` with spare parameters.

    These come last, and are independent of the others, whose posterior is unchanged.
    """
    own = shape_of(model)
    spare_pars = shape.sizes.pars - own.sizes.pars
    spare_data = shape.sizes.data - own.sizes.data
    spare_free = shape.free - own.free
    binned = with_spares(model.binned, spare_pars, spare_data, spare_free)
    return type(model)(binned, *pack(binned, room=shape.sizes), binned.data)
