"""Action prediction."""
