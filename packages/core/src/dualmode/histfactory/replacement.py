"""Replaced yields. The kernels take them as further inputs after the parameters, one factor per bin."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Namespace, Tensor
from dualmode.contract import frontend_for, is_traced
from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.kernel.packing import Packed, pack
from dualmode.histfactory.model.binned import BinnedModel, Replaced

Values: TypeAlias = ArrayLike | Tensor
Yields: TypeAlias = Values | Mapping[str, Values]
"""Those of one sample: in all of its channels, or in some by name."""


REPLACED_YIELDS = "replaced_yields"


def replacement_attributes(models: Sequence[BinnedModel]) -> dict[str, str]:
    """Returns the attributes in which a posterior records the samples whose yields these models replace.

    They keep its plots from showing other yields than those that it was sampled with.
    """
    samples = sorted({place.sample for model in models for place in model.replaced})
    return {REPLACED_YIELDS: json.dumps(samples)} if models else {}


def by_place(model: BinnedModel, yields: Mapping[str, Yields]) -> dict[Replaced, Tensor]:
    """Checks what `with_yields` was given."""
    found = {}
    for name, given in yields.items():
        having = (each for each in model.channels if any(sample.name == name for sample in each.samples))
        n_bins = {channel.name: channel.n_bins for channel in having}
        if not n_bins:
            raise unknown_name("sample", name, model.sample_names)
        if not isinstance(given, Mapping):
            found[Replaced(name, tuple(n_bins))] = _own_bins(model, name, list(n_bins), given)
            continue
        for channel, values in given.items():
            if channel not in n_bins:
                raise InputError(f"sample {name!r}: {unknown_name('channel with it', channel, n_bins)}")
            place = f"channel {channel!r}, sample {name!r}"
            found[Replaced(name, (channel,))] = _checked(place, values, {n_bins[channel]: "one per bin"})
    return found


def _own_bins(model: BinnedModel, sample: str, channels: list[str], given: Values) -> Tensor:
    own = np.concatenate([np.arange(model.n_bins)[model.channel_slices[name]] for name in channels])
    lengths = {len(own): "one per bin of its channels", model.n_bins: "one per bin"}
    values = _checked(f"sample {sample!r}", given, lengths)
    if static_shape(values)[-1] in (len(own), None):
        return values
    is_known = hasattr(values, "tolist") and not is_traced(values)
    if is_known and np.delete(np.asarray(values), own, axis=-1).any():
        raise InputError(
            f"sample {sample!r} is only in {', '.join(channels)}; its yields must be 0 elsewhere"
        )
    return values[..., own]


def _checked(place: str, given: Values, lengths: Mapping[int, str]) -> Tensor:
    """`lengths` says what each allowed length of the last axis stands for."""
    members = given if isinstance(given, list | tuple) else [given]
    is_plain = all(isinstance(member, np.ndarray | float | int | list) for member in members)
    values = np.array(given, float) if is_plain else frontend_for(given).as_float(given)
    if not values.ndim and 1 in lengths:
        values = values[None]
    shape = static_shape(values)
    if not shape or shape[-1] not in (None, *lengths):
        needed = " or ".join(f"{length} ({meaning})" for length, meaning in lengths.items())
        raise InputError(f"{place}: the yields have shape {shape}; the last axis needs {needed}")
    if is_plain and not np.isfinite(values).all():
        raise InputError(f"{place}: the yields must be finite")
    return values


def static_shape(x: Tensor) -> tuple[int | None, ...]:
    """The shape of an array, with None for each length that a symbolic one doesn't know."""
    return tuple(getattr(x, "type", x).shape)


@functools.lru_cache(maxsize=8)
def repacked(model: BinnedModel, replaced: tuple[Replaced, ...]) -> tuple[BinnedModel, Packed]:
    """The model with these yields replaced, and its table.

    It is cached, because a model function calls `with_yields` each time it is traced.
    """
    model = replace(model, replaced=replaced)
    return model, pack(model)


def joined(parts: Sequence[Tensor], xp: Namespace) -> Tensor:
    """Concatenates along the last axis, while the others broadcast."""
    if any(part.ndim > 1 for part in parts):
        zero = sum(xp.zeros_like(xp.sum(part, -1, keepdims=True)) for part in parts)
        parts = [part + zero for part in parts]
    return xp.concatenate(list(parts), axis=-1)
