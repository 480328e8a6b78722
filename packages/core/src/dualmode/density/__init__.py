"""Log densities as fits and samplers see them: `Problem`, its bounds, its charts, and priors as text."""
