"""A released import path."""

from dualmode.histfactory.formats.pyhf_json.patches import Patchset, digest, read_patchset

__all__ = ["Patchset", "digest", "read_patchset"]
