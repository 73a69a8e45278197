"""Programs that are derived from a network: its reverse, a training step, and its forms for parts of a graph."""
