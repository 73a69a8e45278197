"""From text to a checked diagram."""
