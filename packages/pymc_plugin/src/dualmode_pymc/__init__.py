"""dualmode kernels and HistFactory likelihoods in PyMC. `__init__.pyi` lists the names."""

import lazy_loader
import wrapt

from dualmode.plugin import require_api

require_api(1, "dualmode-pymc")

from dualmode_pymc import sites  # noqa: E402, F401  (it lets kernels take PyTensor's variables)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Each back end is joined only when PyTensor loads it: loading the JAX one changes JAX's settings.
wrapt.register_post_import_hook("dualmode_pymc.jax_backend:register", "pytensor.link.jax.dispatch")
wrapt.register_post_import_hook("dualmode_pymc.numba_backend:register", "pytensor.link.numba.dispatch")
