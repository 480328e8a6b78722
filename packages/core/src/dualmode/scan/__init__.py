"""The fit and both limits for every patch of a patchset, on Dask. Needs the extra `dualmode[scan]`."""

from dualmode.histfactory.scan.running import scan

__all__ = ["scan"]
