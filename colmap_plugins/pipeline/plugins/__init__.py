"""Finding plugins, calling their hooks, and checking what they return."""
