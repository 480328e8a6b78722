"""The neutral model: what a binned likelihood is, whichever format it was written in."""
