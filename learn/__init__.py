"""Data, tasks and training."""
