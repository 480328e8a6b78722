"""What `priors` notes on its sites, for `sample` and `hessian` to read from a trace."""

from typing import Any, NamedTuple

from numpyro.primitives import Messenger

Site = dict[str, Any]
"""NumPyro's record of one primitive's call."""


class Parameters(NamedTuple):
    """Which of a workspace's parameters a site holds. The names are those before any `scope`."""

    site: str
    vector: str
    """The deterministic site that holds them all."""
    prefix: str
    """What comes before a parameter's name where it names a site."""
    names: tuple[str, ...]
    """Of all the workspace's parameters."""
    indices: tuple[int, ...]
    """The site's own, in its order."""


class Annotate(Messenger):
    """Adds entries to the sites within it: "labels" for the last axis, and "parameters".

    `scan` and `cond` compare such entries, so they are plain data without arrays.
    """

    def __init__(self, **entries: dict[str, list[str]] | Parameters) -> None:
        super().__init__()
        self.entries = entries

    def process_message(self, msg: Site) -> None:
        msg.update(self.entries)
