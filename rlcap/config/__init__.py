"""A run's settings: their declarations, and how users give them."""
