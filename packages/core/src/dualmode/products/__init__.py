"""Cumulative products and windowed reductions, differentiable in both modes and exact at zeros."""
