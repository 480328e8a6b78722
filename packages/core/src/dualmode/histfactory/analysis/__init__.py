"""What physicists ask of a workspace: limits, signal grids, and fits for pyhf."""
