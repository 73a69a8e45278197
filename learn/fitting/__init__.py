"""Training: the epoch loop, and what surrounds it."""
