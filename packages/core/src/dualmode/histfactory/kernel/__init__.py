"""From the neutral model to the table that the native kernels read, and their definition in `jax.numpy`."""
