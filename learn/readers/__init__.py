"""One reader for each data format."""
