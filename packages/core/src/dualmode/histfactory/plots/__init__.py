"""Figures of a workspace's results. `dualmode.plots` has the public names."""
