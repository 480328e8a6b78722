"""All that a framework plugin may import from dualmode. `docs/plugins.md` describes it.

`plugin.pyi` lists the names. Each is imported on first use, so a plugin starts neither JAX nor HistFactory
until it needs them.
"""

import lazy_loader

API_VERSION = 1
"""It rises when a name here is removed or changes its meaning. New names leave it as it is."""

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("dualmode", __file__)


def require_api(version: int, plugin: str) -> None:
    """Raises an `ImportError` unless this is the version that the plugin was written for."""
    if version != API_VERSION:
        older = plugin if version < API_VERSION else "dualmode"
        raise ImportError(
            f"{plugin} needs version {version} of dualmode.plugin, and this dualmode has {API_VERSION}; "
            f"upgrade {older}"
        )
