"""Reverse mode that rebuilds intermediate values from the outputs, instead of storing them."""
