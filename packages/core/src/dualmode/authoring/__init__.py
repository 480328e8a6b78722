"""Users' own kernels: in `jax.numpy`, NumPy, Numba or C."""
