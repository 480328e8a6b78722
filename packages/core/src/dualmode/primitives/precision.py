"""Says so when JAX is not computing in float64."""

import warnings

import jax


def warn_unless_float64(task: str) -> bool:
    """Warns that `task` will lose precision if float64 is off, and returns whether it is on."""
    wide = jax.dtypes.canonicalize_dtype(float) == "float64"
    if not wide:
        warnings.warn(
            f"float64 is off, so {task} runs in float32, which is too coarse for a likelihood with many "
            'events. Call jax.config.update("jax_enable_x64", True) at the start of your program.',
            stacklevel=3,
        )
    return wide
