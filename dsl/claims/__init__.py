"""What is claimed of diagrams: cells and properties."""
