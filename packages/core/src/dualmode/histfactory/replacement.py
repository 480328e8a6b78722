"""Replaced yields. The kernels take them as further inputs after the parameters, one factor per bin."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dualmode.contract import frontend_for, is_traced
from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.kernel.packing import pack
from dualmode.histfactory.kernel.table import Sizes
from dualmode.histfactory.model.binned import Replaced, Spec


def by_place(spec: Spec, yields: Mapping[str, Any]) -> dict[Replaced, Any]:
    """Checks what `with_yields` was given."""
    found = {}
    for sample, given in yields.items():
        bins = {c.name: c.n_bins for c in spec.channels if any(s.name == sample for s in c.samples)}
        if not bins:
            raise unknown_name("sample", sample, spec.sample_names)
        if not isinstance(given, Mapping):
            found[sample, tuple(bins)] = _own_bins(spec, sample, list(bins), given)
            continue
        for channel, values in given.items():
            if channel not in bins:
                raise InputError(f"sample {sample!r}: {unknown_name('channel with it', channel, bins)}")
            place = f"channel {channel!r}, sample {sample!r}"
            found[sample, (channel,)] = _checked(place, values, {bins[channel]: "one per bin"})
    return found


def _own_bins(spec: Spec, sample: str, channels: list[str], given: Any) -> Any:
    own = np.concatenate([np.arange(spec.n_bins)[spec.channel_slices[name]] for name in channels])
    lengths = {len(own): "one per bin of its channels", spec.n_bins: "one per bin"}
    values = _checked(f"sample {sample!r}", given, lengths)
    if static_shape(values)[-1] in (len(own), None):
        return values
    if (
        hasattr(values, "tolist")
        and not is_traced(values)
        and np.delete(np.asarray(values), own, axis=-1).any()
    ):
        raise InputError(
            f"sample {sample!r} is only in {', '.join(channels)}; its yields must be 0 elsewhere"
        )
    return values[..., own]


def _checked(place: str, given: Any, lengths: Mapping[int, str]) -> Any:
    plain = isinstance(given, np.ndarray | float | int) or (
        isinstance(given, list | tuple) and all(isinstance(x, np.ndarray | float | int | list) for x in given)
    )
    values = np.array(given, float) if plain else frontend_for(given).as_float(given)
    if not values.ndim and 1 in lengths:
        values = values[None]
    if static_shape(values)[-1:] not in [(None,), *((n,) for n in lengths)]:
        needed = " or ".join(f"{n} ({what})" for n, what in lengths.items())
        raise InputError(
            f"{place}: the yields have shape {static_shape(values)}; the last axis needs {needed}"
        )
    if plain and not np.isfinite(values).all():
        raise InputError(f"{place}: the yields must be finite")
    return values


def static_shape(x: Any) -> tuple[int | None, ...]:
    """A symbolic array may not know its lengths."""
    return tuple(getattr(x, "type", x).shape)


@functools.lru_cache(maxsize=8)
def repacked(spec: Spec, replaced: tuple[Replaced, ...]) -> tuple[Spec, Sizes, np.ndarray]:
    """Cached, because a model function calls `with_yields` each time it is traced."""
    spec = replace(spec, replaced=replaced)
    return spec, *pack(spec)


def joined(parts: list[Any], xp: Any) -> Any:
    """Along the last axis, while the others broadcast."""
    if any(part.ndim > 1 for part in parts):
        zero = sum(xp.zeros_like(part.sum(-1, keepdims=True)) for part in parts)
        parts = [part + zero for part in parts]
    return xp.concatenate(parts, axis=-1)
