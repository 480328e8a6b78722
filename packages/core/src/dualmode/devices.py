"""Which code runs a kernel on JAX's default device."""

import importlib.util
from importlib import metadata

from dualmode.contract import Kernel

PATHS = {
    "cpu": "native on the CPU",
    "cuda": "native on the GPU (CUDA)",
    "reference": "the slower jax.numpy reference, on the accelerator",
}


def accelerator() -> str | None:
    """JAX's default back end, such as "cuda" or "tpu", unless that is the CPU."""
    # Importing JAX takes a second, and without one of these it has only the CPU.
    has_plugin = bool(metadata.entry_points(group="jax_plugins"))
    has_package = any(importlib.util.find_spec(name) for name in ("jax_plugins", "libtpu"))
    if not (has_plugin or has_package):
        return None
    import jax

    chosen = jax.config.jax_default_device or jax.devices()[0]
    device = jax.devices(chosen)[0] if isinstance(chosen, str) else chosen
    if device.platform == "cpu":
        return None
    return "cuda" if "cuda" in device.client.platform_version.lower() else str(device.platform)


def path_of(kernel: Kernel) -> str:
    """Which code would run this kernel, as a key of `PATHS`."""
    backend = accelerator()
    if backend is None:
        return "cpu"
    return "cuda" if backend == "cuda" and kernel.on_cuda else "reference"
