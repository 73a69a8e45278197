"""The `para` command."""
