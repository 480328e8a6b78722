"""The instruction set that the built-in kernels use. The best one that the processor has is the default."""

import os

from dualmode import _host

__all__ = ["available", "current", "select"]


def available() -> list[str]:
    """The builds that this processor can run, slowest first: of baseline, avx2, avx512 and neon."""
    return _host.simd_builds()


def current() -> str:
    """The build in use."""
    return _host.simd()


def select(name: str) -> None:
    """Switches the whole process to another build, as `DUALMODE_SIMD` does at import."""
    _host.select_simd(name)


if _chosen := os.environ.get("DUALMODE_SIMD"):
    try:
        select(_chosen)
    except ValueError as error:
        raise ValueError(f"DUALMODE_SIMD: {error}") from None
