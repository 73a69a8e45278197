"""A model for use elsewhere: as a standalone module, or in PyTorch."""
