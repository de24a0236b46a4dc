"""A case in memory, its bytes, and its other presentations: fed, narrowed or transformed."""
