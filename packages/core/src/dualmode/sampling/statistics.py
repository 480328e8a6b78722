"""What a sampler records of each transition."""

STATISTICS = ("diverging", "energy", "lp", "n_steps", "acceptance_rate", "step_size")
"""What `sample_stats` holds for a workspace or a `Problem`."""

OUTCOMES = ("turned", "irreversible", "depth_reached", "diverged")
"""How an orbit of the native sampler ended. Its `sample_stats` also holds `outcome`, a place in this list."""
