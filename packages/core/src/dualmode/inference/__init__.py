"""What every sampler shares: settings, running chains, and the layout of a posterior."""
