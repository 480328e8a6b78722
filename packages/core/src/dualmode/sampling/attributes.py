"""What a posterior records of the run that made it."""

from collections.abc import Sequence
from importlib import metadata
from typing import Any, TypeAlias

from dualmode import simd
from dualmode.sampling.settings import Settings
from dualmode.version import __version__

Attributes: TypeAlias = dict[str, str | int | float]
"""netCDF has no booleans, and no None."""

FORMAT_VERSION = 1


def recorded_settings(settings: Settings) -> dict[str, Any]:
    """The settings that the draws depend on, as they were given."""
    return {name: value for name, value in settings.keywords().items() if name != "progress"}


def run_attributes(
    sampler: str, settings: Settings, seconds: float, libraries: Sequence[str], preconditioned: bool
) -> Attributes:
    chosen = recorded_settings(settings)
    chosen["target_accept"] = settings.target_accept or "auto"
    chosen["precondition"] = int(settings.precondition)
    return {
        "dualmode_format": FORMAT_VERSION,
        "dualmode_version": __version__,
        **{f"{library}_version": metadata.version(library) for library in libraries},
        "sampler": sampler,
        "simd": simd.current(),
        "seconds": seconds,
        "preconditioned": int(preconditioned),
        **chosen,
    }
