"""Data as it was read, before anything is fitted to it."""
