"""dualmode kernels and HistFactory likelihoods in NumPyro. `__init__.pyi` lists the names."""

import lazy_loader

from dualmode.plugin import require_api

require_api(1, "dualmode-numpyro")

from dualmode_numpyro import truncation  # noqa: E402, F401  (it registers itself with NumPyro)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
