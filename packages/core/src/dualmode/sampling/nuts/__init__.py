"""The native sampler: the NUTS of `csrc/sampler/`."""
