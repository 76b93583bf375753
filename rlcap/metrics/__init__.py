"""Caption metrics. Imports neither torch nor Ray."""
