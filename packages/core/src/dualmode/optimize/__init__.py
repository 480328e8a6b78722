"""Newton's method, and what is built on it: fits, profiles and the Laplace approximation."""
