"""All that dualmode can say of a workspace, as one page with its figures and tables."""
