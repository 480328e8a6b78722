"""How large an input may be. Each ceiling is far above any published model, and keeps a refusal quick."""

from collections.abc import Sequence

from dualmode.errors import InputError
from dualmode.histfactory.formats.pyhf_json.schema import PER_BIN, Channel, Normsys

FILE_BYTES = 2**30
"""Before and after decompression."""
NESTING = 64
COPIED_BYTES = 2**23
"""By one JSON Patch, each of whose copies could double the workspace."""
BINS, PARAMETERS, SAMPLES_IN_A_CHANNEL, ENTRIES = 1_000_000, 200_000, 1_000, 50_000_000
FITTED_PARAMETERS = 5_000
"""A fit holds several dense matrices."""


def require_at_most(count: int, most: int, what: str, remedy: str = "merge bins or prune modifiers") -> None:
    if count > most:
        raise InputError(f"there are {count:,} {what}, and dualmode's limit is {most:,}; {remedy}")


def check_size(channels: Sequence[Channel]) -> None:
    """From the lengths alone: a modifier of a few bytes can stand for an entry in every bin."""
    channels = [channel for channel in channels if channel.samples]
    require_at_most(sum(channel.n_bins for channel in channels), BINS, "bins")
    parameters: dict[tuple[str, str], int] = {}
    entries = 0
    for channel in channels:
        bins = channel.n_bins
        require_at_most(
            len(channel.samples), SAMPLES_IN_A_CHANNEL, f"samples in {channel.name!r}", "merge some"
        )
        for modifier in (modifier for sample in channel.samples for modifier in sample.modifiers):
            if isinstance(modifier, Normsys):
                parameters[modifier.name, ""], entries = 1, entries + 1
                continue
            kind, entries = modifier.kind, entries + bins
            key = modifier.name, channel.name if kind == "staterror" else ""
            parameters[key] = max(parameters.get(key, 0), bins if kind in PER_BIN else 1)
    require_at_most(sum(parameters.values()), PARAMETERS, "parameters")
    require_at_most(entries, ENTRIES, "pairs of a modifier and a bin")
