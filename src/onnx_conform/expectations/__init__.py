"""A backend's config: reading ours and our peers', and updating it."""
