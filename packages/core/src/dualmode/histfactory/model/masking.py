"""A model without some of its channels, as for a blind analysis."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dualmode.arrays import Mask
from dualmode.errors import InputError, matching
from dualmode.histfactory.model.binned import BinnedModel


def without(model: BinnedModel, patterns: str | Iterable[str]) -> tuple[BinnedModel, Mask]:
    """The rest of the model, with all of its parameters, and which bins it has kept."""
    masked = matching("channel", patterns, model.channel_slices)
    channels = [channel for channel in model.channels if channel.name not in masked]
    if not channels:
        raise InputError("that masks every channel; leave at least one, or use Asimov data")
    is_kept = np.ones(model.n_bins, bool)
    for name in masked:
        is_kept[model.channel_slices[name]] = False
    counts = None if model.counts is None else model.counts[is_kept]
    source = model.source.changed("without", masked)
    return replace(model, channels=channels, counts=counts, source=source), is_kept
