"""pyhf's JSON workspaces, their patches, and pyhf's own objects."""
