"""A signal grid: the fit and both limits for every patch of a patchset, on Dask."""
