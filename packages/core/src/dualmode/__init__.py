"""Numerical kernels with their own forward and reverse derivatives, under every JAX transformation.

`__init__.pyi` lists the public names. Each is imported on first use, so that a command that needs no JAX
doesn't wait for it.
"""

import lazy_loader

from dualmode import simd  # noqa: F401  (it reads DUALMODE_SIMD)
from dualmode.contract.kernel import Frontend, set_default_frontend
from dualmode.version import __version__  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _jax_frontend() -> Frontend:
    from dualmode.primitives import FRONTEND

    return FRONTEND


set_default_frontend(_jax_frontend)
del Frontend, set_default_frontend
