"""Tables, edge lists and arrays as they lie in files: what several formats have in common."""
