"""Figures that need no model: of any posterior, fit or profile. `dualmode.plots` has the public names."""
